"""`sample` on the CPU, in float64. Only the values are sorted, which NumPy does in vectors."""

from collections.abc import Sequence

import numpy as np

from numba_scan.core import dtypes, threads
from numba_scan.core.sampling import Settings

_KEYS_PER_THREAD = 1 << 17
_KEYS_IN_CACHE = 1 << 16  # so many are worked on at a time, in whole rows


def sample(
    logits: np.ndarray, settings: Sequence[np.ndarray], indices: np.ndarray, log_probs: np.ndarray
) -> None:
    rows, length = logits.shape
    step = max(_KEYS_IN_CACHE // length, 1)

    @np.errstate(all="ignore")
    def work(share: slice) -> None:
        for first in range(share.start, share.stop, step):
            part = slice(first, min(first + step, share.stop))
            columns = [dtypes.for_numpy(x[part, None]).astype(float) for x in settings]
            keys = dtypes.for_numpy(logits[part])
            indices[part], log_probs[part] = _draw(keys, Settings(*columns))

    threads.for_shares(work, rows, min(threads.worthwhile(logits.size, _KEYS_PER_THREAD), rows))


def _draw(keys: np.ndarray, settings: Settings[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    uniform, temperature, top_k, top_p, min_p = settings
    ordered = np.sort(keys.astype(np.promote_types(keys.dtype, "f4")))[:, ::-1].astype(float)
    logs = (ordered - ordered[:, :1]) / np.where(temperature == 0, 1, temperature)
    weights = np.where(np.isfinite(ordered), np.exp(logs), 0)
    running = weights.cumsum(1)

    def count(is_counted: np.ndarray) -> np.ndarray:
        return np.count_nonzero(is_counted, 1, keepdims=True)

    def at(rank: np.ndarray, table: np.ndarray) -> np.ndarray:
        return np.take_along_axis(table, rank.clip(0, table.shape[1] - 1).astype(np.intp), 1)

    last = np.where(temperature == 0, 0, top_k - 1)
    last = np.minimum(last, count(running < top_p * at(last, running)))
    last = np.minimum(last, count(weights >= min_p) - 1)
    kept = at(last, running)
    rank = np.minimum(count(running <= uniform * kept), last)

    # Of the keys that equal the one drawn, a stable sort has the earliest first.
    drawn = at(rank, ordered)
    indices = count((keys == drawn).cumsum(1) <= rank - count(ordered > drawn))
    is_valid = np.isfinite(ordered[:, 0])
    log_probs = at(rank, logs) - np.log(kept)
    return np.where(is_valid, indices[:, 0], -1), np.where(is_valid, log_probs[:, 0], np.nan)
