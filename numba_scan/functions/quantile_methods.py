"""NumPy's methods of `quantile`: where each puts a fraction `q` among `n` sorted keys.

They are those of Hyndman and Fan ("Sample Quantiles in Statistical Packages", 1996), and four that
round the usual place. A place counts from 0, and one between two keys means a mix of them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from numba_scan.core.dtypes import DType

_PLACE_ERROR = 2.0**-10  # of the way from one key to the next


class QuantileMethod(NamedTuple):
    place: Callable[[int, np.ndarray], np.ndarray]
    snap: Callable[[np.ndarray], np.ndarray] = np.positive
    takes_keys: bool = False  # whether `snap` always ends on a key

    def places(self, n: int, q: tuple[float, ...], q_dtype: DType) -> np.ndarray:
        """NumPy computes in the type of `q`, so that float32(0.1) is exactly 1 among 11 keys.

        We follow it only where that type is wide enough to find the place.
        """
        exact = self.place(n, np.array(q))
        with np.errstate(all="ignore"):
            rounded = self.place(n, np.array(q, q_dtype))
            places = np.where(abs(rounded - exact) <= _PLACE_ERROR, rounded, exact)
        return self.snap(places).clip(0, n - 1)


def _linear(n: int, q: np.ndarray) -> np.ndarray:
    return (n - 1) * q


def _plotting_position(alpha: float, beta: float) -> QuantileMethod:
    return QuantileMethod(lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1)


METHODS = {
    "linear": QuantileMethod(_linear),
    "lower": QuantileMethod(_linear, np.floor, takes_keys=True),
    "higher": QuantileMethod(_linear, np.ceil, takes_keys=True),
    "nearest": QuantileMethod(_linear, np.around, takes_keys=True),
    "midpoint": QuantileMethod(_linear, lambda place: (np.floor(place) + np.ceil(place)) / 2),
    "inverted_cdf": QuantileMethod(lambda n, q: n * q - 1, np.ceil, takes_keys=True),
    "averaged_inverted_cdf": QuantileMethod(
        lambda n, q: n * q - 1, lambda place: (np.floor(place + 1) + np.ceil(place)) / 2
    ),
    "closest_observation": QuantileMethod(
        lambda n, q: n * q - 1, lambda place: np.around(place + 1) - 1, takes_keys=True
    ),
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(1 / 2, 1 / 2),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}
