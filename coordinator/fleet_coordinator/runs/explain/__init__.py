"""`fleet explain`: builds hybrids of a gap's two sides, and measures them."""
