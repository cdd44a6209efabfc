"""Chooses the next experiment of `explain` or `bisect`, and draws the answer. docs/experiments.md has the method."""
