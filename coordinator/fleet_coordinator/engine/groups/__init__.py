"""Runs the plans of a group's members in lock-step."""
