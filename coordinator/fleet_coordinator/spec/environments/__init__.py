"""Reads the files in which people describe an environment. `listing.py` has the one form that all are read into."""
