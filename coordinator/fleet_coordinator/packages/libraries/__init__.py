"""Takes the shared libraries that a cell preloads or swaps in out of packages and folders."""
