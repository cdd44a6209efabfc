"""Every parser of fleet's own, as a function of bytes that may refuse them but must never crash."""
