"""python __main__.py ORDER REPORT, each a descriptor or a path

Loads this folder as a package of a private name, so that none of fleet is importable by the workload or in its way.
"""

import os
import sys


def main() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.realpath(path) != os.path.realpath(folder)]
    package = type(sys)("_fleet_probe")
    package.__path__ = [folder]
    sys.modules[package.__name__] = package
    order, report = (
        int(word) if word.isdigit() else os.open(word, mode)
        for word, mode in zip(sys.argv[1:], (os.O_RDONLY, os.O_WRONLY))
    )
    __import__("_fleet_probe.workloads.trial").workloads.trial.main(order, report)


if __name__ == "__main__":
    main()
