"""Unlike hosts on one machine: real sshds, each in namespaces of its own. Needs root."""

from tests.rig.lab.lab import Lab
from tests.rig.lab.needs import unavailable

__all__ = ["Lab", "unavailable"]
