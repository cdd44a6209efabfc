"""Finds out, after timing, how the process's libraries are bound and configured."""
