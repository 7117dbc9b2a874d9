"""`sample` by a stable sort in float64."""

import numpy as np

ROUNDING = 2e-6  # of a share of the weight


def draw(row, uniform, temperature=1.0, top_k=None, top_p=None, min_p=None, slack=0.0):
    """A row's order, the rank that is drawn, and the kept weight. `slack` favours later keys."""
    order = np.argsort(-row, kind="stable")
    keys = row[order][np.isfinite(row[order])][: 1 if temperature == 0 else top_k]
    weights = np.exp((keys - keys[0]) / (temperature or 1))
    if top_p is not None and top_p < 1:
        weights = weights[: np.searchsorted(weights.cumsum(), (top_p + slack) * weights.sum()) + 1]
    if min_p is not None:
        weights = weights[weights >= min(min_p * (1 - 10 * slack), 1)]
    rank = np.searchsorted(weights.cumsum(), (uniform + slack) * weights.sum(), "right")
    return order, min(rank, len(weights) - 1), weights.sum()


def check(found, logits, uniform, **options):
    """Returns how many rows had only one right answer, as they lay near no boundary."""
    indices, log_probs = map(np.asarray, found)
    assert (indices.dtype, log_probs.dtype) == (np.int64, np.float32)
    assert indices.shape == log_probs.shape == logits.shape[:-1]
    certain = 0
    for at in np.ndindex(indices.shape):
        row = logits[at].astype("f8")
        if not np.isfinite(row.max(initial=-np.inf)):
            assert indices[at] == -1
            assert np.isnan(log_probs[at])
            continue
        given = options | {"uniform": uniform}
        own = {k: np.broadcast_to(v, indices.shape)[at].item() for k, v in given.items()}
        (order, first, least), (_, last, most) = (
            draw(row, **own, slack=slack) for slack in (-ROUNDING, ROUNDING)
        )
        assert indices[at] in order[first : last + 1], (at, own)
        log_weight = (row[indices[at]] - row.max()) / (own.get("temperature", 1) or 1)
        error = 1e-5 * (1 - log_weight)
        assert -np.log(most) - error <= log_probs[at] - log_weight <= -np.log(least) + error
        certain += first == last
    return certain


def logits_of(rng, kind, shape):
    normal = rng.normal(size=shape)
    if kind == "peaked":
        return 2 * normal + 14 * (rng.random(shape) < 8 / max(shape[-1], 8))
    if kind == "masked":
        return np.where(rng.random(shape) < 0.7, rng.choice([-np.inf, -6e4], shape), normal)
    kinds = {"flat": normal, "nearly equal": 3 + normal / 1000, "equal": np.full(shape, -2.5)}
    return kinds.get(kind, normal.round())


KINDS = ["peaked", "flat", "masked", "ties", "nearly equal", "equal"]
