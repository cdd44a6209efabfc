"""Fetches interpreters and libraries from conda-forge, for any platform."""
