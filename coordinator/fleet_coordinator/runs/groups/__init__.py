"""Drives the members of a group: through a run, and in pairs for `fleet explain`."""
