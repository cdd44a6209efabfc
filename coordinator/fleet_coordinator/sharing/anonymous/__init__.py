"""`fleet export --anonymous`: replaces the names and ids that identify people and machines."""
