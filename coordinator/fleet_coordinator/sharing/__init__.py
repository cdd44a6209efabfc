"""Exports and imports runs as archives, and gives out their samples, files and sources."""
