"""The GPU back end. Importing it needs Numba's CUDA target, but neither a GPU nor a driver."""

from numba_scan.cuda import _compat

_compat.import_array_support()
