"""Reads a project's files from git or from a folder. The coordinator does so, and an agent for `host:PATH`."""
