"""Builds wheels from source trees, offline, with the host's own compilers."""
