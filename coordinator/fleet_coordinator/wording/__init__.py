"""Formats names and numbers for messages."""
