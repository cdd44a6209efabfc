"""Samples a running trial with perf and py-spy, and turns the samples into a Profile."""
