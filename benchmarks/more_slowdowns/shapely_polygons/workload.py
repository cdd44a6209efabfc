import random

from shapely import Polygon


def build(plots=1500):
    rng = random.Random(4)
    outlines = []
    for _ in range(plots):
        x, y = rng.randrange(900), rng.randrange(900)
        outlines.append([(x, y), (x + rng.randrange(5, 30), y), (x + 12, y + 20), (x - 3, y + rng.randrange(5, 30))])
    return lambda: round(sum(Polygon(outline).area for outline in outlines))
