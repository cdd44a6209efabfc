"""The race's targets. Each is checked on the runs that there are, and times are compared only within one machine."""

from statistics import median

from benchmarks.race.tables import chosen, machines, row_title, tally

# The runs that count, the verdict that they should reach, in how many per cent of them, and within how many seconds.
RATES = (
    ("no change, idle", {"pair": "same", "load": "idle"}, "same", 90, None),
    ("no change, busy", {"pair": "same", "load": "busy"}, "same", 90, None),
    ("+2% with a margin of 1%", {"pair": "plus2"}, "slower", 80, 60),
    ("+5%, idle or busy", {"pair": "plus5"}, "slower", 95, None),
    ("+10%", {"pair": "plus10"}, "slower", 95, None),
    ("the real pair", {"pair": "real"}, "slower", 100, None),
)
# A row, a peer, and the least that the peer's median time over fleet's may be.
LEADS = (
    (("same", "idle", "warm"), "asv", 1),
    (("same", "busy", "warm"), "asv", 1),
    (("plus10", "idle", "warm"), "asv", 2),
    (("real", "idle", "warm"), "asv", 3),
    (("real", "idle", "cold"), "asv", 3),
    (("real", "idle", "warm"), "pyperf", 3),
    (("real", "idle", "cold"), "pyperf", 3),
)


def check_rates(results, targets):
    for title, wanted, verdict, least, limit in RATES:
        if found := chosen(results, tool="fleet", **wanted):
            right = tally([result for result in found if limit is None or result["seconds"] <= limit], verdict)
            within = f" within {limit} s" if limit else ""
            text = f"{title}: {right} of {len(found)} runs end `{verdict}`{within}, of at least {least}%"
            targets.check(100 * right >= least * len(found), text)


def check_leads(results, targets):
    for machine in machines(results):
        for (pair, load, start), peer, least in LEADS:
            row = chosen(results, pair=pair, load=load, start=start, machine=machine)
            sides = [chosen(row, tool=tool) for tool in ("fleet", peer)]
            if all(sides):
                ours, theirs = (median(result["seconds"] for result in side) for side in sides)
                text = f"{row_title(pair, load, start)}: {theirs / ours:.2f}× as soon as {peer}, of {least}×"
                targets.check(theirs >= least * ours, f"{text} ({machine})")
