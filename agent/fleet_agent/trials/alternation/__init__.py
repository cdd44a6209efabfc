"""Runs several trials at once, in short turns, with all but one of them stopped."""
