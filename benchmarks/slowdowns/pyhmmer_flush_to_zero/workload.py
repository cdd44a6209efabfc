import numpy as np
import pyhmmer


def build(steps=4000):
    # A likelihood for each residue at each position. exp(-100) to exp(-88) lie below float32's smallest normal number.
    size = 800 * pyhmmer.easel.Alphabet.amino().K
    weights = np.exp(np.random.default_rng(12).uniform(-100, -88, size)).astype(np.float32)
    weights[0] = 1
    totals = np.linspace(1.1, 1.9, steps, dtype=np.float32)
    posterior = np.empty_like(weights)

    def run():
        for total in totals:
            np.divide(weights, total, out=posterior)
        return float(posterior[0])

    return run
