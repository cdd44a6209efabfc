"""Detects a command that crashed inside a shell line or shell script, although the shell exited with 0."""
