"""The daemon on a host. It runs on Python 3.7, reports raw facts, and leaves all judgement to the coordinator."""
