"""Identifies the shared libraries and modules that a trial loaded, and the packages that own them."""
