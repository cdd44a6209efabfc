"""Finds the hosts that stand out among many of one kind. docs/outliers.md gives the rules."""
