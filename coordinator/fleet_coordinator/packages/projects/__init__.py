"""Projects that are built from source: their repositories, their trees, and what their builds require."""
