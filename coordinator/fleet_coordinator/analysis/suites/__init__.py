"""Judges a suite: sweeps find the benchmarks that may differ, and a plan of its own confirms each of those."""
