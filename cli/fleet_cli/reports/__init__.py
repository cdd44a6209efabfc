"""A run or a diff for other people and other tools: one page as HTML or markdown, and its figures as data."""
