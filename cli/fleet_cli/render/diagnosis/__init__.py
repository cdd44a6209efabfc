"""Terminal text that says where the time of a gap went, and why."""
