"""Goes on from a package that is a cause to the changed functions in it."""
