"""The spec: reading it, checking it, and resolving its layers into each cell's settings."""
