"""Finds past runs, and reads them with their secrets masked."""
