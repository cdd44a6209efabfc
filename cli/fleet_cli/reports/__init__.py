"""Reports of a run or a diff: a page in HTML or Markdown for people, and the figures as data for other tools."""
