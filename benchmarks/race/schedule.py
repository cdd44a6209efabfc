"""Which runs the race consists of."""

import random
from typing import NamedTuple

from benchmarks.race.tools import TOOLS

# For each pair, load and start: the runs of fleet, and of each other tool.
ROWS = {
    ("same", "idle", "warm"): (30, 4),
    ("same", "busy", "warm"): (30, 4),
    ("plus2", "idle", "warm"): (10, 0),
    ("plus5", "idle", "warm"): (15, 0),
    ("plus5", "busy", "warm"): (15, 0),
    ("plus10", "idle", "warm"): (5, 4),
    ("real", "idle", "warm"): (3, 2),
    ("real", "idle", "cold"): (3, 3),
}


class Entry(NamedTuple):
    tool: str
    pair: str
    load: str
    start: str
    number: int

    @classmethod
    def of(cls, result):
        return cls(*(result[key] for key in cls._fields))

    @property
    def is_slow(self):
        return self.tool in ("pyperf", "hyperfine") or self.start == "cold"


def schedule():
    """Shuffled, so that a change in the machine's speed meets every tool alike."""
    entries = [
        Entry(tool, *row, number)
        for tool in TOOLS
        for row, (ours, theirs) in ROWS.items()
        for number in range(ours if tool == "fleet" else theirs)
    ]
    return random.Random(0).sample(entries, len(entries))


def known_words():
    """The tools, pairs, loads and starts, each with the field of `Entry` that it belongs to."""
    return {getattr(entry, key): key for key in Entry._fields if key != "number" for entry in sorted(schedule())}


def matching(entries, words):
    """Words of one field are alternatives: `same real idle` selects the idle runs of two pairs."""
    fields = {key for word, key in known_words().items() if word in words}
    return [entry for entry in entries if all(getattr(entry, key) in words for key in fields)]
