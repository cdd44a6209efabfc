"""The settings of a cell: reading each key, and combining the layers."""
