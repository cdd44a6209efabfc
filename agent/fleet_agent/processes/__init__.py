"""Starts process trees, watches them through /proc, and makes sure that they end."""
