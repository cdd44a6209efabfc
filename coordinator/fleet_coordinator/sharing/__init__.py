"""A run as one archive, which another store takes in."""
