import numpy as np


def build(size=300):
    rng = np.random.default_rng(13)
    a, b = rng.normal(size=(2, size, size)) + 1j * rng.normal(size=(2, size, size))
    return lambda: round(float((a.real @ b.real).sum()), 6)
