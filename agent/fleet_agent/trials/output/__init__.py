"""What a trial prints: the captured text, and the metrics that are read from it."""
