"""python alone.py LIBRARY: loads only that library, and prints the versions of its components as JSON."""

import ctypes
import json
import os
import resource
import sys


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Whatever the library prints goes to stderr, so that stdout holds only the JSON.
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    package = type(sys)("_fleet_probe")
    package.__path__ = [os.path.dirname(os.path.abspath(__file__))]
    sys.modules[package.__name__] = package
    find_queries = __import__("_fleet_probe.inspection.library_queries", fromlist=["*"]).find_queries
    path = os.path.realpath(sys.argv[1])
    ctypes.CDLL(path)
    versions = {}
    for asked, component, ask in find_queries(set()):
        version = ask().get("version") if asked == path else None
        if version:
            versions[component] = version
    with report:
        json.dump(versions, report)


if __name__ == "__main__":
    main()
