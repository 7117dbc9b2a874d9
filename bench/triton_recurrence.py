"""A plain Triton kernel for `h = a * h + b`, as a peer.

The arrays are dense, with shape (outer, length, inner). A program takes `COLUMNS` of the inner
axis, and walks along the length `STEPS` at a time. Both must divide their axis.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def _compose(earlier_factor, earlier_term, factor, term):
    return earlier_factor * factor, factor * earlier_term + term


@triton.jit
def _continued(a, b, carry, STEPS: tl.constexpr, REVERSE: tl.constexpr):
    """The states of one tile, and the last of them."""
    pairs = a.to(tl.float32), b.to(tl.float32)
    factors, terms = tl.associative_scan(pairs, 0, _compose, reverse=REVERSE)
    h = factors * carry[None, :] + terms
    is_last = tl.arange(0, STEPS)[:, None] == (0 if REVERSE else STEPS - 1)
    return h, tl.sum(tl.where(is_last, h, 0.0), 0)


@triton.jit
def _first_row(LENGTH: tl.constexpr, INNER: tl.constexpr, COLUMNS: tl.constexpr):
    first = tl.program_id(0).to(tl.int64) * LENGTH * INNER + tl.arange(0, COLUMNS)[None, :]
    if INNER > 1:  # a row's start must be seen to be aligned, or it gets no wide loads
        first += tl.program_id(1) * COLUMNS
    return first


@triton.jit
def _forward(
    a, b, h, LENGTH: tl.constexpr, INNER: tl.constexpr, STEPS: tl.constexpr, COLUMNS: tl.constexpr
):
    first, carry = _first_row(LENGTH, INNER, COLUMNS), tl.zeros((COLUMNS,), tl.float32)
    for start in range(0, LENGTH, STEPS):
        at = first + (start + tl.arange(0, STEPS))[:, None] * INNER
        states, carry = _continued(tl.load(a + at), tl.load(b + at), carry, STEPS, False)
        tl.store(h + at, states)


@triton.jit
def _backward(
    a,
    h,
    g,
    to_a,
    to_b,
    LENGTH: tl.constexpr,
    INNER: tl.constexpr,
    STEPS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    first, carry = _first_row(LENGTH, INNER, COLUMNS), tl.zeros((COLUMNS,), tl.float32)
    for done in range(0, LENGTH, STEPS):
        steps = (LENGTH - STEPS - done + tl.arange(0, STEPS))[:, None]
        at = first + steps * INNER
        later = tl.load(a + at + INNER, steps + 1 < LENGTH, other=0.0)
        adjoint, carry = _continued(later, tl.load(g + at), carry, STEPS, True)
        tl.store(to_b + at, adjoint)
        tl.store(to_a + at, adjoint * tl.load(h + at - INNER, steps > 0, other=0.0))


def tiles(inner: int) -> list[tuple[int, int]]:
    """The (steps, columns) to try."""
    return [(512, 1), (1024, 1), (4096, 1)] if inner == 1 else [(32, 32), (128, 32), (64, 64)]


def _launch(kernel: triton.JITFunction, tile: tuple[int, int], *arrays: torch.Tensor) -> None:
    outer, length, inner = arrays[0].shape
    assert length % tile[0] == inner % tile[1] == 0
    kernel[outer, inner // tile[1]](*arrays, length, inner, *tile)


def forward(a: torch.Tensor, b: torch.Tensor, tile: tuple[int, int]) -> torch.Tensor:
    h = torch.empty_like(b)
    _launch(_forward, tile, a, b, h)
    return h


def both_ways(
    a: torch.Tensor, b: torch.Tensor, g: torch.Tensor, tile: tuple[int, int]
) -> tuple[torch.Tensor, ...]:
    """`h`, and the gradients of `a` and `b` from the gradient `g` of `h`."""
    h, to_a, to_b = forward(a, b, tile), torch.empty_like(a), torch.empty_like(b)
    _launch(_backward, tile, a, h, g, to_a, to_b)
    return h, to_a, to_b
