"""From requirements and wheels to a lock, and from a lock to files by hash."""
