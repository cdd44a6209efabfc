"""`preload` and `replace_libraries`: puts other shared libraries into a venv, and checks that they were used."""
