"""Reaching a host and putting an agent there."""
