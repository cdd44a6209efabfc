"""Drives the commands that measure: `run`, `resume`, `rerun`, `explain` and `bisect`."""
