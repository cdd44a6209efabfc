"""The `fleet` command. It parses arguments, calls the coordinator, and shows the result."""
