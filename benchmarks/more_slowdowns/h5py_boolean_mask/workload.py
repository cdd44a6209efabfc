import h5py
import numpy as np


def build():
    rng = np.random.default_rng(3)
    store = h5py.File("readings.h5", "w", driver="core", backing_store=False)
    store["depth"] = rng.integers(0, 1000, 20_000)
    store["quality"] = rng.integers(0, 10, 20_000)

    def total_depth():
        trusted = store["quality"][:] >= 8
        return int(store["depth"][trusted].sum())

    return total_depth
