"""One file for each command. Each imports the coordinator only when it runs, so that `fleet --help` is instant."""
