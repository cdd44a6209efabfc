"""The reports of a suite: a page with a subpage for each gap, and the text for a pull request."""
