"""Says why a gap exists: where the time went, what differs, and the findings that link the two."""
