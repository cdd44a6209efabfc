"""Takes a suite through its listing, its sweeps and its confirmations, on one host or shared out in a pool."""
