"""A pool of threads for work that releases the GIL.

Numba's own threading layers will not do: one cannot be entered from two threads, one does not
survive `fork`, and the third is seldom installed.
"""

import contextlib
import os
import queue
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from types import FrameType
from typing import TypeVar

from numba import config

Item = TypeVar("Item")
Task = Callable[[], object]


def _allowed_cpus() -> set[int] | None:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None


def available() -> int:
    """How many threads a call may use, the caller's included."""
    cpus = _allowed_cpus()
    cores = len(cpus) if cpus else config.NUMBA_NUM_THREADS
    return min(config.NUMBA_NUM_THREADS, max(cores // (len(_sharers) or 1), 1))


@contextlib.contextmanager
def sharing_cores() -> Iterator[None]:
    """For the threads of another scheduler. All that are inside at once get equal shares."""
    sharer = object()
    try:
        _sharers.add(sharer)
        yield
    finally:
        _sharers.discard(sharer)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends, for work that must not stop halfway."""
    is_main = threading.current_thread() is threading.main_thread()
    handler = signal.getsignal(signal.SIGINT) if is_main else None
    if not callable(handler):  # then Python raises nothing in this thread
        yield
        return
    held: list[tuple[int, FrameType | None]] = []
    try:
        signal.signal(signal.SIGINT, lambda number, frame: held.append((number, frame)))
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])


def worthwhile(work: int, least: int) -> int:
    """How many threads to use for `work`, if waking one only pays for `least` of it."""
    if _sharers:  # a core that seems free may only be between two short tasks of its own
        least *= 8
    return 1 if work < 2 * least else min(available(), work // least)


def shares(count: int, parts: int) -> list[tuple[int, int]]:
    """`range(count)` as at most `parts` stretches (start, stop), none empty and all about equal."""
    parts = max(min(parts, count), 1)
    return list(pairwise(count * part // parts for part in range(parts + 1)))


def run(tasks: Iterable[Task], threads: int) -> None:
    """Do `tasks` on up to `threads` threads, and raise the first error of any.

    The caller works too, and takes whatever no other thread has begun. So a busy pool never holds
    a call up, and tasks must not wait for each other.
    """
    batch = _Batch(tasks)
    tickets = [threading.RLock() for _ in range(min(threads, len(batch.pending)) - 1)]
    try:
        if tickets:
            _pool.invite(batch, tickets)
        batch.work()
    finally:
        # Tasks hold bare addresses, so not even Ctrl-C may end the call while one is running.
        while tickets:
            try:
                batch.pending.clear()
                tickets[-1].acquire()
                tickets.pop()
            except BaseException as interruption:
                batch.errors.append(interruption)
    if batch.errors:
        raise batch.errors.pop(0)


def for_shares(work: Callable[[slice], object], count: int, threads: int) -> None:
    """Give each thread an equal slice of `range(count)`."""
    run([partial(work, slice(*share)) for share in shares(count, threads)], threads)


def drain(take: Callable[[], Item]) -> Iterator[Item]:
    """What `take`, either `pop` of a deque that threads share, gives until the deque is empty."""
    with contextlib.suppress(IndexError):
        while True:
            yield take()


class _Batch:
    def __init__(self, tasks: Iterable[Task]) -> None:
        self.pending = deque(tasks)
        self.errors: list[BaseException] = []

    def work(self) -> None:
        for task in drain(self.pending.popleft):
            try:
                task()
            except BaseException as error:
                self.errors.append(error)
                self.pending.clear()


class _Pool:
    """A worker holds a ticket while it works on a batch. The caller ends by taking them all."""

    def __init__(self) -> None:
        self._invitations: queue.SimpleQueue[tuple[_Batch, threading.RLock, set[int] | None]]
        self._invitations = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._workers = 0

    def invite(self, batch: _Batch, tickets: "list[threading.RLock]") -> None:
        # If the system refuses a thread, the others do its share.
        with self._lock, contextlib.suppress(RuntimeError):
            while self._workers < len(tickets):
                threading.Thread(target=self._serve, name="numba_scan", daemon=True).start()
                self._workers += 1
        cpus = _allowed_cpus()
        for ticket in tickets[: self._workers]:
            self._invitations.put((batch, ticket, cpus))

    def _serve(self) -> None:
        own_cpus = None
        while True:
            batch, ticket, cpus = self._invitations.get()
            if cpus is not None and cpus != own_cpus:
                with contextlib.suppress(OSError):
                    os.sched_setaffinity(0, cpus)
                own_cpus = cpus
            if ticket.acquire(blocking=False):
                batch.work()
                ticket.release()
            del batch


def _start_afresh() -> None:
    global _pool
    _pool = _Pool()
    _sharers.clear()


_pool = _Pool()
_sharers: set[object] = set()
if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=_start_afresh)
