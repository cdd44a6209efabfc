"""Talks to the user while a command runs: progress, prompts and Ctrl-C."""
