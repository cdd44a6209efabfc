"""The models that are built with the transformers library."""
