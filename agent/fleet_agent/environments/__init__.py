"""What a trial runs in: an interpreter, a venv, swapped libraries and environment variables."""
