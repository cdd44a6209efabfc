"""Runs a round on one member of a group, in step with the other members."""
