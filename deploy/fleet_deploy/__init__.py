"""Connects to a host, and installs fleet's agent there."""
