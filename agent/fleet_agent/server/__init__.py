"""The gRPC server: the daemon, its jobs, their events on disk, and the clean-up of what no run needs."""
