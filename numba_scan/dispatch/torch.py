"""PyTorch tensors."""

from numba_scan.dispatch.eager import apply

__all__ = ["apply"]
