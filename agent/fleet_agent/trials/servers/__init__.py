"""Trials that start a server, and measure it under fleet's load or under a client of the user's own."""
