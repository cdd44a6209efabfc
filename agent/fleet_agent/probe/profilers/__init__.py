"""The profilers that run inside the measured process. Each is imported only by a trial that uses it."""
