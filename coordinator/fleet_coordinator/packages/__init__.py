"""Turns what a spec asks for into exact package and library files, stored by their hashes."""
