"""What to try next, and what the experiments so far prove. docs/experiments.md has the method."""
