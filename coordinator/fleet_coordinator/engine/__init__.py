"""Runs plans on agents, and stores what comes back. It knows nothing of specs."""
