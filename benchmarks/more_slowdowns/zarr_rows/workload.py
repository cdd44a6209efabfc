import numpy as np
import zarr


def build():
    levels = zarr.zeros((400, 64), chunks=(8, 64), dtype="i4")
    levels[:] = np.random.default_rng(1).integers(0, 200, (400, 64))
    return lambda: sum(int(levels[hour].max()) for hour in range(0, 400, 2))
