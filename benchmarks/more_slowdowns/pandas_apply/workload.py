import numpy as np
import pandas as pd


def build(tills=60):
    rng = np.random.default_rng(5)
    sales = pd.DataFrame(
        {
            "till": np.arange(tills * 8) % tills,
            "cents": rng.integers(1, 900, tills * 8),
            "items": rng.integers(1, 9, tills * 8),
        }
    )
    return lambda: float(sales.groupby("till").apply(np.mean)["cents"].sum())
