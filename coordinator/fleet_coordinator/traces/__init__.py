"""GPU traces: one reader for each format, and the one model that they all give."""
