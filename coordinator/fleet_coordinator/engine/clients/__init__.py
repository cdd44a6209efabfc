"""Runs the rounds of servers whose load comes from other hosts."""
