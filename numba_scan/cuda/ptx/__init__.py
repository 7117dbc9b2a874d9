"""The only package with inline PTX or llvmlite. Everything above it is plain Numba."""

from numba import cuda

from numba_scan.core.reuse import reusing

# The decorator for every device function. Inlining is what keeps their arrays in registers.
# `debug` and `opt` would otherwise follow Numba's environment variables.
device = reusing(cuda.jit(device=True, forceinline=True, debug=False, opt=True))
