"""python alone.py LIBRARY

Prints, as JSON, the versions that a library gives of its components in a process that has loaded nothing else for it.
"""

import ctypes
import json
import os
import resource
import sys


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A library may print too.
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    package = type(sys)("_fleet_probe")
    package.__path__ = [os.path.dirname(os.path.abspath(__file__))]
    sys.modules[package.__name__] = package
    questions = __import__("_fleet_probe.inspection.library_queries").inspection.library_queries.questions
    path = os.path.realpath(sys.argv[1])
    ctypes.CDLL(path)
    versions = {}
    for asked, component, ask in questions(set()):
        version = ask().get("version") if asked == path else None
        if version:
            versions[component] = version
    with report:
        json.dump(versions, report)


if __name__ == "__main__":
    main()
