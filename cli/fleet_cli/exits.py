"""The exit statuses of the `fleet` command."""

DONE = 0
# A comparison that --fail-on covers is worse than its baseline.
TRIPPED = 1
BAD_INPUT = 2
# A cell or a host failed, or a disk is full. It outranks TRIPPED.
FAILED = 3
# A comparison that --fail-on covers is missing or inconclusive. TRIPPED and FAILED outrank it.
UNDECIDED = 4
# Python exits with 1 on an uncaught exception, which a CI job would take for TRIPPED.
BUG = 70
INTERRUPTED = 130
