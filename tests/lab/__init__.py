"""Unlike hosts on one machine: real sshds, each in namespaces of its own. Needs root."""

from tests.lab.lab import Lab
from tests.lab.needs import unavailable

__all__ = ["Lab", "unavailable"]
