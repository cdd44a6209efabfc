"""Logs in with OpenSSH's `ssh` program, for the configurations that asyncssh does not support."""
