"""python __main__.py ORDER_DESCRIPTOR REPORT_DESCRIPTOR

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
    __import__("_fleet_probe.trial").trial.main(int(sys.argv[1]), int(sys.argv[2]))


if __name__ == "__main__":
    main()
