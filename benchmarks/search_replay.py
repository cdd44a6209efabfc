"""How often `fleet explain` errs, when recorded noise lies over a gap of 1.5×."""

import statistics

from benchmarks import Targets
from tests.rig.searches import replay_searches

SEARCHES = 1000

endings, experiments = replay_searches(SEARCHES)
with Targets() as targets:
    targets.check(endings["wrong"] < SEARCHES * 0.01, f"{endings['wrong']} of {SEARCHES} name a wrong cause")
    targets.check(endings["undecided"] < SEARCHES * 0.1, f"{endings['undecided']} end undecided")
    over = sum(count > 12 for count in experiments)
    text = f"experiments: median {statistics.median(experiments):g}, at most {max(experiments)}, {over} times over 12"
    targets.check(statistics.median(experiments) <= 12, text)
