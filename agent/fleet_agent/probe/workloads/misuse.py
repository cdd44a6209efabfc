"""The error for a workload that breaks its contract."""


class Misuse(Exception):
    """Its arguments are a message and a hint."""
