"""From a spec to the plan of each host."""
