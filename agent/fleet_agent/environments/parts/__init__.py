"""Installs conda packages, and copies of an existing environment's packages, by links from a store on the host."""
