"""Keeps secrets out of what is stored, and out of what is shown of runs that were stored with them."""
