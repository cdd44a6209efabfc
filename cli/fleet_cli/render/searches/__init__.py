"""What `explain` and `bisect` print about their experiments."""
