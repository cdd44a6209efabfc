"""Follows each cell through the runs of one name, and finds the steps in its figures."""
