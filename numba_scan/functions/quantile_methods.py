"""NumPy's methods of `quantile`: where each puts a fraction `q` among `n` sorted keys.

They are those of Hyndman and Fan ("Sample Quantiles in Statistical Packages", 1996), and four that
round the usual position. A position counts from 0, and one between two keys means a mix of them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from numba_scan.core.dtypes import DType

_POSITION_ERROR = 2.0**-10  # of the way from one key to the next


class QuantileMethod(NamedTuple):
    position: Callable[[int, np.ndarray], np.ndarray]
    snap: Callable[[np.ndarray], np.ndarray] = np.positive
    takes_keys: bool = False  # whether `snap` always ends on a key

    def positions(self, n: int, q: tuple[float, ...], q_dtype: DType) -> np.ndarray:
        """NumPy computes in the type of `q`, so that float32(0.1) is exactly 1 among 11 keys.

        We follow it only where that type is wide enough to find the position.
        """
        exact = self.position(n, np.array(q))
        with np.errstate(all="ignore"):
            rounded = self.position(n, np.array(q, q_dtype))
            positions = np.where(abs(rounded - exact) <= _POSITION_ERROR, rounded, exact)
        return self.snap(positions).clip(0, n - 1)


def _linear(n: int, q: np.ndarray) -> np.ndarray:
    return (n - 1) * q


def _plotting_position(alpha: float, beta: float) -> QuantileMethod:
    return QuantileMethod(lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1)


METHODS = {
    "linear": QuantileMethod(_linear),
    "lower": QuantileMethod(_linear, np.floor, takes_keys=True),
    "higher": QuantileMethod(_linear, np.ceil, takes_keys=True),
    "nearest": QuantileMethod(_linear, np.around, takes_keys=True),
    "midpoint": QuantileMethod(
        _linear, lambda position: (np.floor(position) + np.ceil(position)) / 2
    ),
    "inverted_cdf": QuantileMethod(lambda n, q: n * q - 1, np.ceil, takes_keys=True),
    "averaged_inverted_cdf": QuantileMethod(
        lambda n, q: n * q - 1, lambda position: (np.floor(position + 1) + np.ceil(position)) / 2
    ),
    "closest_observation": QuantileMethod(
        lambda n, q: n * q - 1, lambda position: np.around(position + 1) - 1, takes_keys=True
    ),
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(1 / 2, 1 / 2),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}
