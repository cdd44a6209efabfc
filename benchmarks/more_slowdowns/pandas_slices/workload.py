import numpy as np
import pandas as pd


def build(days=3500):
    readings = np.random.default_rng(2).integers(0, 90, days * 4)

    def split():
        series = pd.Series(readings)
        per_day = [series.iloc[start : start + 4] for start in range(0, len(series), 4)]
        return len(per_day), int(per_day[-1].sum())

    return split
