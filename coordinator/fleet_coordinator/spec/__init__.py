"""Reads and checks a spec, and combines its layers into each cell's settings."""
