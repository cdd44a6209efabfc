"""Inspects or traces a Python process of a script or command. hook/sitecustomize.py loads this package."""
