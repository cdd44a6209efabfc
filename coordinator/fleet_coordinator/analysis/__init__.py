"""Draws conclusions from stored evidence. It reads no file and changes no input, so old runs gain from new rules."""
