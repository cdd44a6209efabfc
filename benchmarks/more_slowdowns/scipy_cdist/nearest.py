import numpy as np
from scipy.spatial.distance import cdist

rng = np.random.default_rng(8)
centres = rng.normal(size=(4, 32))
counts = np.zeros(4, dtype=int)
for _ in range(500):
    batch = rng.random((1000, 32))
    counts += np.bincount(cdist(batch, centres).argmin(axis=1), minlength=4)
print(counts.tolist())
