"""Folds a run's events into what is known of each cell."""
