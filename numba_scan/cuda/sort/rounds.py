"""Keeps a call within its share of scratch, by doing its rows in *rounds* that reuse the same."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

from numba_scan.core.sort_problem import SortAddresses, SortProblem
from numba_scan.cuda.runtime.arena import Understudy
from numba_scan.cuda.runtime.driver import Gpu
from numba_scan.cuda.runtime.queue import Queue
from numba_scan.cuda.sort import tuning as tunings
from numba_scan.cuda.sort.workspace import ALIGNMENT, Bases, Workspace

_LEAST_SHARE = 1 / 16  # that is left after the caller's copies, which bounds the number of rounds


class Work(Protocol):
    """What is done with the rows of one round."""

    def run(self, queue: Queue, at: SortAddresses, bases: Bases) -> None: ...


class Recipe(NamedTuple):
    """`make(gpu, problem, workspace, *facts)` is the `Work` for any number of a problem's rows."""

    make: Callable[..., Work]
    facts: tuple[Hashable, ...]
    kept: int  # keys or indices in each row of the results
    index_size: int


class _Schedule(NamedTuple):
    rounds: list[tuple[int, Work]]  # each with its first row
    scratch_bytes: int


def run(queue: Queue, recipe: Recipe, problem: SortProblem, at: SortAddresses) -> None:
    """There is one allocation, and nothing is written if it fails."""
    idle: tuple[range, ...] = ()
    bases: Bases = ()
    for address, size in at.idle:
        start = address % ALIGNMENT
        idle, bases = (*idle, range(start, start + size)), (*bases, address - start)
    rounds, size = _schedule(queue.gpu, recipe, problem, idle, at.room)
    bases = queue.scratch(size) if size else 0, *bases
    for row, work in rounds:
        work.run(queue, _from_row(row, at, recipe, problem) if row else at, bases)


@functools.lru_cache(maxsize=1024)
def _schedule(
    gpu: Gpu, recipe: Recipe, problem: SortProblem, idle: tuple[range, ...], room: int | None
) -> _Schedule:
    def split(gpu: Any, rows: int, is_tight: bool = False) -> _Schedule:
        space, firsts = Workspace(idle, is_tight), range(0, problem.rows, rows)
        counts, works = [min(rows, problem.rows - first) for first in firsts], {}
        for count in set(counts):
            with space.phase():
                fewer = dataclasses.replace(problem, rows=count)
                works[count] = recipe.make(gpu, fewer, space, *recipe.facts)
        return _Schedule(list(zip(firsts, map(works.__getitem__, counts), strict=True)), space.size)

    allowed = _allowance(gpu, recipe, problem, room)
    number = 1
    kernels: list[Any] = []
    understudy = Understudy(gpu, lambda *kernel: kernels.append(kernel))
    while True:
        rows = -(-problem.rows // number)
        kernels.clear()
        fits = split(understudy, rows).scratch_bytes <= allowed
        if fits:
            gpu.expect(reversed(kernels))  # a pass is planned after its histogram
        if fits or rows == 1:
            return split(gpu, rows, is_tight=not fits)
        number += 1 + number // 8


def _allowance(gpu: Gpu, recipe: Recipe, problem: SortProblem, room: int | None) -> float:
    tuning = tunings.sort_tuning(gpu.architecture)
    inputs = problem.length * (problem.dtype.itemsize + sum(problem.values))
    size = problem.rows * (inputs + recipe.kept * recipe.index_size)
    return max(tuning.allowance(size) if room is None else room, _LEAST_SHARE * size)


def _from_row(row: int, at: SortAddresses, recipe: Recipe, problem: SortProblem) -> SortAddresses:
    read, written, key_size = row * problem.length, row * recipe.kept, problem.dtype.itemsize

    def later(values: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(a + read * size for a, size in zip(values, problem.values, strict=True))

    return at._replace(
        source=at.source + read * key_size,
        target=at.target and at.target + written * key_size,
        indices=at.indices and at.indices + written * recipe.index_size,
        value_sources=later(at.value_sources),
        value_targets=later(at.value_targets),
    )
