"""Two GPU traces against each other, whether a run took them or a user brought them."""
