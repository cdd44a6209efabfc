"""Runs a workload's trial: python __main__.py ORDER INSTRUCTIONS REPORTS PROMPTS, each a descriptor or a path.

This folder is loaded as a package under a private name, so that the workload can neither import nor shadow it.
"""

import os
import sys


def main() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.realpath(path) != os.path.realpath(folder)]
    package = type(sys)("_fleet_probe")
    package.__path__ = [folder]
    sys.modules[package.__name__] = package
    flags = os.O_RDONLY, os.O_RDONLY, os.O_WRONLY, os.O_WRONLY
    descriptors = [int(word) if word.isdigit() else os.open(word, flag) for word, flag in zip(sys.argv[1:], flags)]
    __import__("_fleet_probe.workloads.trial", fromlist=["main"]).main(*descriptors)


if __name__ == "__main__":
    main()
