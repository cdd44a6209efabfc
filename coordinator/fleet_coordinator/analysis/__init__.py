"""Pure functions of stored evidence, so that an old run gains from new rules and none of them needs a host."""
