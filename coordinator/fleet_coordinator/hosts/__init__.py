"""The coordinator's end of a host: calls to its agent, file transfers, and the list of saved hosts."""
