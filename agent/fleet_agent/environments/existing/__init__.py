"""Reads what an existing environment has installed, without changing anything in it."""
