"""Solves environments, and fetches interpreters and libraries, from conda's channels for any platform."""
