"""Conda environments: solving them for a host, fetching their packages, and changing some of those."""
