"""Surveys a host, and installs or removes the agent there."""
