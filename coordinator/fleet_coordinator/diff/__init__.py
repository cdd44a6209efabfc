"""`fleet diff`: compares two traces or two environment dumps that the user brings."""
