"""What `hosts`, `deploy`, `doctor` and `gc` print about hosts."""
