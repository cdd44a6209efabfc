"""python -m tests.rig.lab prepare | up | down"""

import argparse
import sys

from tests.rig.lab import needs, standing

parser = argparse.ArgumentParser(prog="python -m tests.rig.lab", description="Unlike hosts on this machine.")
commands = parser.add_subparsers(required=True)
for name, action, text in (
    ("prepare", needs.install, "install the Debian packages that the lab needs, if run by root"),
    ("up", standing.up, "bring up one host of each kind, and leave them running"),
    ("down", standing.down, "remove those hosts and all that is on them"),
):
    commands.add_parser(name, help=text).set_defaults(action=action)
try:
    parser.parse_args().action()
except RuntimeError as error:
    sys.exit(f"error: {error}")
