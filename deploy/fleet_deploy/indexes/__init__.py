"""The user's package indexes and their credentials, and running uv against them."""
