"""Finds secrets, and replaces them with placeholders. The agent and the coordinator use the same rules."""
