"""Exit statuses."""

DONE = 0
TRIPPED = 1
BAD_INPUT = 2
# A cell or a host failed. It outranks TRIPPED.
FAILED = 3
INTERRUPTED = 130
