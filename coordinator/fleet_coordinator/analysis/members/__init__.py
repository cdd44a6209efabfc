"""Compares the members of a group: what differs, which one is late, and what running them in pairs proves."""
