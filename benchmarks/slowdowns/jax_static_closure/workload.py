from functools import partial

import jax
import jax.numpy as jnp
import numpy as np


def leaky(x, slope=0.1):
    return jnp.where(x > 0, x, slope * x)


@partial(jax.jit, static_argnames="activation")
def rollout(weights, inputs, activation):
    def step(state, row):
        return activation(weights @ state + row), None

    return jax.lax.scan(step, jnp.zeros(len(weights)), inputs)[0].sum()


def build(slope=None):
    rng = np.random.default_rng(4)
    weights = jnp.asarray(rng.normal(size=(64, 64)) / 16)
    inputs = jnp.asarray(rng.normal(size=(2000, 64)))

    def run():
        activation = leaky if slope is None else partial(leaky, slope=slope)
        return float(rollout(weights, inputs, activation))

    return run
