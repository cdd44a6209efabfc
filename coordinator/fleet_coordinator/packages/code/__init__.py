"""Compares the files in two wheels of a package, and mixes their Python code."""
