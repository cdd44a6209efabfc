"""The gRPC server: the daemon, its jobs, their events on disk, and garbage collection."""
