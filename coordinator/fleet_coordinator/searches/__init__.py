"""Runs that choose each plan from the outcomes of those before: `fleet explain` and `fleet bisect`."""
