"""Turns a call into rounds of timings."""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Call = Callable[[], Any]
Timer = Callable[[Call, int], float]  # the seconds that so many back-to-back calls take

ROUND_SECONDS = 2e-3
CASE_SECONDS = 14e-3  # for all of one contender's rounds, if at least three fit


class Rounds(NamedTuple):
    measure: Callable[[], float]  # runs one round, and returns the seconds per call
    count: int


def host_time(call: Call, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return time.perf_counter() - start


def in_turn(calls: Sequence[Call]) -> Call:
    """One call that takes `calls` in turn. Results are held, so that their memory rotates too."""
    if len(calls) == 1:
        return calls[0]
    results = [call() for call in calls]
    turns = itertools.cycle(enumerate(calls))

    def take_turn() -> None:
        index, call = next(turns)
        results[index] = None
        results[index] = call()

    return take_turn


def plan(call: Call, timer: Timer, most_repeats: int, slow_seconds: float) -> Rounds:
    """How to time a call that has already run once. One over `slow_seconds` gets one round."""
    estimate = timer(call, 1)
    if estimate > slow_seconds:
        return Rounds(lambda: estimate, 1)
    for _ in range(2):  # the first timings of a short call are mostly cache misses
        if estimate < ROUND_SECONDS:
            estimate = min(estimate, timer(call, 5) / 5)
    repeats = min(most_repeats, 1 + int(ROUND_SECONDS / estimate))
    count = max(3, int(CASE_SECONDS / (estimate * repeats)))
    return Rounds(lambda: timer(call, repeats) / repeats, min(count, 9))


class Clock:
    """pytest-benchmark's timer. It moves by what each round measured, which may be device time."""

    now = 0.0

    @staticmethod
    def read() -> float:
        return Clock.now

    @staticmethod
    def advance(seconds: float) -> None:
        Clock.now += seconds
