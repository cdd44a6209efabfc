"""Plain text that the terminal, the Markdown and the HTML all use, so that each thing is worded once."""
