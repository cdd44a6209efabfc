"""Locks cells: fixes the exact interpreter, packages and libraries that each gets on its host."""
