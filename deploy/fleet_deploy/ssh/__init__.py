"""Logs in to a host over SSH, with asyncssh or the `ssh` program."""
