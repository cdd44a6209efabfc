"""What the evidence says of one cell and its host: CPU, GPUs, libraries, load and returned value."""
