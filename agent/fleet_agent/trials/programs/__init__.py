"""Scripts and commands, which run unchanged and are measured from the outside."""
