"""The kind of trial for workloads, which the probe sets up, calls and times from inside their process."""
