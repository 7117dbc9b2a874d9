"""A rolling sum or maximum by two segmented scans, in the same time for any width.

Cut the array into segments as long as the window. Each window is then the end of one segment and
the start of the next. Unlike a difference of running sums, this subtracts nothing, so a huge value
spoils only the windows that hold it.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from numba_scan import scan


def rolling(x, width, op=np.add):
    x = np.append(x, x[-1:])  # so that the last window has a position after it too
    segments = np.arange(len(x)) // width
    to_end = scan(x, op, keys=segments, reverse=True)
    from_start = scan(x, op, keys=segments, exclusive=True)
    return op(to_end[:-width], from_start[width:])


WIDTH = 50
x = np.random.default_rng(0).random(1000, np.float32)
x[100] = 1e12
windows = sliding_window_view(x.astype(np.float64), WIDTH)

running = scan(x, include_initial=True)
sums = rolling(x, WIDTH), running[WIDTH:] - running[:-WIDTH]
errors = [np.abs(each / windows.sum(axis=1) - 1).max() for each in sums]

print(f"worst relative error: {errors[0]:.0e} by two scans, {errors[1]:.0e} by a difference")
assert errors[0] < 1e-5
assert errors[1] > 0.5
assert np.array_equal(rolling(x, WIDTH, np.maximum), windows.max(axis=1))
