"""Facts about a host's NVIDIA GPUs."""
