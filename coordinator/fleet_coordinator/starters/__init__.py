"""`fleet init`: writes a first spec, from a script, a suite or a model and the wheels or versions to compare."""
