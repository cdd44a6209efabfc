"""What `run`, `show` and `compare` print about the cells of a run and their verdicts."""
