"""The `fleet` command. Each command imports the coordinator only when it runs, so that help is instant."""
