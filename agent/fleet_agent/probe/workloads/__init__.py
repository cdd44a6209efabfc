"""Loads a workload, calls it and times it."""
