"""Resolves requirements to exact files, with uv."""
