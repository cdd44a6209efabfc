"""Runs one trial of a cell, and reports what it measured."""
