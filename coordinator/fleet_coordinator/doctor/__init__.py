"""Checks each step from a login to a trial, by really taking it, and measures the host's noise."""
