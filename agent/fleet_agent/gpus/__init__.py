"""NVIDIA's GPUs: their facts, and traces of their kernels."""
