import numpy as np
import pandas as pd


def build(groups=150):
    rng = np.random.default_rng(7)
    frame = pd.DataFrame({"site": rng.integers(0, groups, 20_000), "height": rng.normal(3000, 300, 20_000)})
    frame.attrs["columns"] = {f"column{i}": {"label": {"en": f"Column {i}"}, "unit": "m"} for i in range(50)}
    return lambda: float(frame.groupby("site").height.apply(lambda part: (part >= 3000).sum() / len(part)).sum())
