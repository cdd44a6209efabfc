"""The error for a workload that breaks its contract."""


class Misuse(Exception):
    """The exception's two arguments are a message and a hint for the user."""
