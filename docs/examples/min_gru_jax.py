"""A minGRU in JAX, trained on sequences that are packed end to end, with no padding.

Its gates depend on the input alone, so its state follows a linear recurrence:
h[t] = (1 - z[t]) * h[t - 1] + z[t] * candidate[t].
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from numba_scan import linear_recurrence

FEATURES, HIDDEN = 2, 8
random = np.random.default_rng(0)
offsets = np.array([0, 5, 6, 18, 27, 40])
tokens = random.normal(size=(offsets[-1], FEATURES)).astype("float32")
# The task is to recall the first feature of the previous token in the same sequence.
targets = np.roll(tokens[:, 0], 1)
targets[offsets[:-1]] = 0


def by_recurrence(keep, update, start):
    return linear_recurrence(keep, update, axis=0, offsets=offsets, initial=start)


def by_loop(keep, update, start):
    def step(h, token):
        h = token[0] * h + token[1]
        return h, h

    sequences = [(keep[i:j], update[i:j]) for i, j in itertools.pairwise(offsets)]
    return jnp.concatenate([jax.lax.scan(step, start, each)[1] for each in sequences])


def loss(weights, solve):
    z = jax.nn.sigmoid(tokens @ weights["gate"] + weights["bias"])
    h = solve(1 - z, z * (tokens @ weights["candidate"]), weights["start"])
    return jnp.mean((jnp.concatenate([h, tokens], 1) @ weights["readout"] - targets) ** 2)


def step(weights, _):
    value, gradients = jax.value_and_grad(loss)(weights, by_recurrence)
    return jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradients), value


shapes = {"gate": (FEATURES, HIDDEN), "candidate": (FEATURES, HIDDEN)}
shapes |= {"bias": HIDDEN, "start": HIDDEN, "readout": HIDDEN + FEATURES}
weights = {name: random.normal(0, 0.5, shape).astype("float32") for name, shape in shapes.items()}
trained, losses = jax.lax.scan(step, weights, length=500)
print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f}")
assert losses[-1] < losses[0] / 10

gradients = jax.jit(jax.grad(loss), static_argnums=1)
with jax.default_matmul_precision("float32"):
    ours, expected = gradients(weights, by_recurrence), gradients(weights, by_loop)
assert all(np.allclose(ours[name], expected[name], atol=1e-5) for name in shapes)
