"""Logs in with the asyncssh library, which needs no subprocess for each host."""
