"""Real parts for tests and benchmarks to run fleet against: an sshd, a web server, wheels, and the command itself."""
