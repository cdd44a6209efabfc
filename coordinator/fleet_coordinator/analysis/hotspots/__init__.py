"""Where a gap's time went, level by level. docs/diagnosis.md has the method."""
