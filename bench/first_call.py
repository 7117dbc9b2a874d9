"""Prints the seconds that a process's first call on a tensor takes, after the imports.

python -m bench.first_call sort float32 1000000
"""

import sys
import time
from typing import Any

import torch
from torch import Tensor

import numba_scan as ns


def recurrence_and_backward(a: Tensor, b: Tensor, g: Tensor) -> Tensor:
    return torch.autograd.grad(ns.linear_recurrence(a, b), (a, b), g)[1]


def by_iterating(a: Tensor, b: Tensor, g: Tensor) -> Tensor:
    """The gradient of `b`. The factors are below a half, so those far away count for nothing."""
    gradient = g.double()
    for _ in range(20):
        gradient = g + torch.nn.functional.pad((a.detach() * gradient)[1:], (0, 1))
    return gradient


# Ours, and PyTorch's way to the same result.
CALLS: dict[str, tuple[Any, Any]] = {
    "cumsum": (ns.cumsum, lambda x: x.double().cumsum(0)),
    "sort": (ns.sort, lambda x: x.sort().values),
    "argsort": (ns.argsort, lambda x: x.argsort(stable=True)),
    "topk": (lambda x: ns.topk(x, 50).values, lambda x: x.topk(50).values),
    "median": (ns.median, lambda x: (x.median().double() - (-x).median().double()) / 2),
    "unique": (ns.unique, lambda x: x.unique()),
}


def main(name: str, dtype: str, length: str) -> None:
    x = torch.randint(0, 100, (int(length),), device="cuda").to(getattr(torch, dtype))
    if name == "linear_recurrence":
        a, b, g = (x / 200).requires_grad_(), x.requires_grad_(), torch.ones_like(x)
        torch.autograd.grad(a * b, (a, b), g)  # PyTorch's own first backward pass
        arguments: tuple[Any, ...] = a, b, g
        ours, theirs = recurrence_and_backward, by_iterating
    else:
        (ours, theirs), arguments = CALLS[name], (x,)
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = ours(*arguments)
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    torch.testing.assert_close(result.double(), theirs(*arguments).double(), rtol=0.01, atol=0)
    print(seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
