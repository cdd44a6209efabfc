"""Turns a spec into a plan for each host."""
