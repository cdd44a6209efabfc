"""What the commands that list things print: past runs, their history and logs, imports, and the built-in models."""
