"""Exit statuses."""

DONE = 0
TRIPPED = 1
BAD_INPUT = 2
# A cell or a host failed, or a disk is full. It outranks TRIPPED.
FAILED = 3
# A comparison that --fail-on covers is missing or in doubt. TRIPPED and FAILED outrank it.
UNDECIDED = 4
# Not Python's own 1, which a CI gate would take for a verdict.
BUG = 70
INTERRUPTED = 130
