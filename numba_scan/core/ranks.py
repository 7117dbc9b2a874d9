"""NumPy's methods of `quantile`: where each puts a fraction `q` among `n` sorted keys.

They are those of Hyndman and Fan ("Sample Quantiles in Statistical Packages", 1996), and four that
round the usual position. A position counts from 0, and one between two keys means a mix of them.

Where only the GPU knows `n`, it compiles `position` and `snapped` for single numbers.
"""

from typing import Any, NamedTuple

import numpy as np

from numba_scan.core.dtypes import DType

POSITION_ERROR = 2.0**-10  # of the way from one key to the next
# The ways to snap a position. The last four always end on a key.
FREE, MIDPOINT, AVERAGED, LOWER, HIGHER, NEAREST, CLOSEST = range(7)


def position(n: Any, q: Any, shift: Any, is_linear: bool, one: Any) -> Any:
    """`one` keeps a GPU from computing in a wider type than that of `q`."""
    return (n - one) * q if is_linear else n * q + shift - one


def snapped(position: Any, snap: int) -> Any:
    if snap == FREE:
        return position
    if snap in (NEAREST, CLOSEST):
        shift = int(snap == CLOSEST)
        return np.rint(position + shift) - shift
    below, above = np.floor(position + int(snap == AVERAGED)), np.ceil(position)
    return below if snap == LOWER else above if snap == HIGHER else (below + above) / 2


class Fraction(NamedTuple):
    """One quantile, of however many keys there turn out to be."""

    q: float
    method: "QuantileMethod"
    dtype: DType  # of `q`

    def shift(self, dtype: DType) -> Any:
        """The method's term of the position, as computed in `dtype`."""
        alpha, beta = self.method.alpha or 0, self.method.beta
        return alpha + dtype.type(self.q) * (1 - alpha - beta)

    def positions(self, n: Any) -> Any:
        """NumPy computes in the type of `q`, so that float32(0.1) is exactly 1 among 11 keys.

        We follow it only where that type is wide enough to find the position.
        """

        def computed_in(dtype: DType) -> Any:
            keys = n if isinstance(n, int) else n.astype(dtype)
            return position(keys, dtype.type(self.q), self.shift(dtype), self.method.is_linear, 1)

        with np.errstate(all="ignore"):
            exact, rounded = computed_in(np.dtype(float)), computed_in(self.dtype)
            found = np.where(abs(rounded - exact) <= POSITION_ERROR, rounded, exact)
        return np.maximum(np.minimum(snapped(found, self.method.snap), n - 1), 0)


class QuantileMethod(NamedTuple):
    snap: int = FREE
    # The parameters of a plotting position. With none, the position is `(n - 1) * q`.
    alpha: float | None = None
    beta: float = 1

    @property
    def is_linear(self) -> bool:
        return self.alpha is None

    @property
    def takes_keys(self) -> bool:
        return self.snap >= LOWER


METHODS = {
    "linear": QuantileMethod(),
    "lower": QuantileMethod(LOWER),
    "higher": QuantileMethod(HIGHER),
    "nearest": QuantileMethod(NEAREST),
    "midpoint": QuantileMethod(MIDPOINT),
    "inverted_cdf": QuantileMethod(HIGHER, 0, 1),
    "averaged_inverted_cdf": QuantileMethod(AVERAGED, 0, 1),
    "closest_observation": QuantileMethod(CLOSEST, 0, 1),
    "interpolated_inverted_cdf": QuantileMethod(FREE, 0, 1),
    "hazen": QuantileMethod(FREE, 1 / 2, 1 / 2),
    "weibull": QuantileMethod(FREE, 0, 0),
    "median_unbiased": QuantileMethod(FREE, 1 / 3, 1 / 3),
    "normal_unbiased": QuantileMethod(FREE, 3 / 8, 3 / 8),
}


def pair_at(position: Any) -> tuple[Any, Any, Any]:
    """The ranks of the nearer and the farther key, and the weight of the farther, up to 1/2."""
    lower = np.floor(position)
    weight = position - lower
    step, is_upper = weight > 0, weight >= 0.5
    return lower + is_upper, lower + step - is_upper, weight + is_upper * (1 - 2 * weight)
