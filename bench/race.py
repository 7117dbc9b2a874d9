"""One benchmark case: check us and each peer, time them, and record a row for the report."""

import contextlib
import functools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from bench import timing
from bench.inputs import Maker
from bench.references import agree, parts
from bench.results import US

# "timed" is a benchmark run. The other two stages only fill the caches of compiled kernels: ours at
# full size, which decides the kernel, and CuPy's on small inputs, which need little memory.
Stage = Literal["timed", "ours", "peers"]


class Peer(NamedTuple):
    """Another way to do a case's work. Of several peers with one name, the fastest counts."""

    name: str
    bind: Callable[..., timing.Call]  # does any untimed set-up for these inputs
    setting: str = ""
    export: Callable[[Any], Any] = lambda array: array  # to the kind of array that the inputs are
    timer: timing.Timer | None = None
    warm_in: Stage | None = None


def direct(name: str, function: Callable[..., Any], **options: Any) -> Peer:
    return Peer(name, lambda *inputs: functools.partial(function, *inputs), **options)


class Place(NamedTuple):
    """Where the inputs live, and how calls on them are timed."""

    xp: Any
    timer: timing.Timer
    most_repeats: int
    slow_seconds: float = 0.05  # a peer that takes longer is timed once
    cache_bytes: int = 0  # inputs are copied and rotated until they fill this
    copy: Callable[[Maker, int], timing.Call] | None = None  # a copy that moves so many bytes


@dataclass
class Race:
    benchmark: Any
    stage: Stage
    place: Place
    make: Maker

    def __call__(
        self,
        table: str,
        case: str,
        inputs: Sequence[Any],
        ours: Callable[..., Any],
        expected: Callable[..., Any] | None,
        peers: Sequence[Peer],
        *,
        tolerance: float = 0.0,
        digest: Callable[[Any], Any] = lambda result: result,
        export: Callable[[Any], Any] | None = None,
        moved: int | None = None,
        during: Callable[[], Any] = contextlib.nullcontext,
        **facts: Any,
    ) -> None:
        """`ours` and `expected` take the inputs. With no `expected`, the first peer is the judge.

        `digest` reduces a result to what must agree, and `export` turns our arrays and the judge's
        into the inputs' kind. `moved` is the bytes that must be read and written, by default those
        of the inputs and the result. Our calls run inside `during()`. `facts` go to `record`.
        """
        if self.stage != "timed":
            self._warm(inputs, ours, expected, peers, tolerance, during)
            return
        xp = self.place.xp
        copies = self._copies(inputs)
        figures: dict[str, float] = {}
        with during():
            result = ours(*inputs)  # before the answer exists, so that stale memory cannot hold it
            want = expected(*inputs) if expected else peers[0].bind(*inputs)()
            if export:
                result, want = (tuple(map(export, parts(each))) for each in (result, want))
            assert agree(xp, digest(result), want, tolerance), f"wrong result for {case}"
            moved = moved or sum(array.nbytes for array in (*inputs, *parts(result)))
            del result
            call = timing.in_turn([functools.partial(ours, *copy) for copy in copies])
            figures[US] = self.clock(self._plan(call, may_time_once=False))

        if self.place.copy:
            call = timing.in_turn([self.place.copy(self.make, moved) for _ in copies])
            figures["copy"] = _median(self._plan(call))
        settings: dict[str, float] = {}
        notes = list(facts.pop("notes", ()))
        for peer in peers:
            label = f"{peer.name} {peer.setting}".strip()
            try:
                calls = [peer.bind(*copy) for copy in copies]
                if expected or peer is not peers[0]:
                    result = tuple(map(peer.export, parts(calls[0]())))
                    if not agree(xp, digest(result), want, tolerance):
                        notes.append(f"{label} is timed, but its result fails the check")
                    del result
                settings[label] = _median(self._plan(timing.in_turn(calls), peer.timer))
            except Exception as error:  # a peer's failure must not cost the other figures
                notes.append(f"{label} failed: {error!r:.160}")
                continue
            figures[peer.name] = min(settings[label], figures.get(peer.name, settings[label]))
        self.record(table, case, figures, notes=notes, settings=settings, **facts)

    def side_by_side(
        self,
        table: str,
        case: str,
        ours: timing.Call,
        peers: Mapping[str, timing.Call],
        **facts: Any,
    ) -> None:
        """Time checked calls in alternating rounds, which a slow spell of the host hits alike."""
        calls = {US: ours, **peers}
        for call in calls.values():
            call()
        if self.stage == "timed":
            self.once(ours)
            timer = self.place.timer
            repeats = min(self.place.most_repeats, 1 + int(4e-3 / (timer(ours, 3) / 3)))
            rounds = [[timer(call, repeats) / repeats for call in calls.values()] for _ in range(9)]
            medians = map(statistics.median, zip(*rounds, strict=True))
            self.record(table, case, dict(zip(calls, medians, strict=True)), **facts)

    def _copies(self, inputs: Sequence[Any]) -> list[Sequence[Any]]:
        size = sum(array.nbytes for array in inputs)
        count = min(16, -(-self.place.cache_bytes // size))
        return [inputs, *([array.copy() for array in inputs] for _ in range(count - 1))]

    def _plan(
        self, call: timing.Call, timer: timing.Timer | None = None, may_time_once: bool = True
    ) -> timing.Rounds:
        slow = self.place.slow_seconds if may_time_once else math.inf
        return timing.plan(call, timer or self.place.timer, self.place.most_repeats, slow)

    def _warm(
        self,
        inputs: Sequence[Any],
        ours: Callable[..., Any],
        expected: Callable[..., Any] | None,
        peers: Sequence[Peer],
        tolerance: float,
        during: Callable[[], Any],
    ) -> None:
        for peer in peers:
            if peer.warm_in == self.stage:
                with contextlib.suppress(Exception):  # the timed run reports it
                    peer.bind(*inputs)()
        if self.stage == "ours":
            with during():
                ours(*inputs)
        elif expected:
            want = expected(*inputs)
            like = tuple(
                part.astype(inputs[0].dtype) if part.dtype.kind in "fc" else part
                for part in parts(want)
            )
            agree(self.place.xp, like, want, tolerance)

    def clock(self, rounds: timing.Rounds) -> float:
        """Run our rounds under pytest-benchmark, and return their median."""
        seconds = []

        def run_round() -> None:
            seconds.append(rounds.measure())
            timing.Clock.advance(seconds[-1])

        self.benchmark.pedantic(run_round, rounds=rounds.count)
        return statistics.median(seconds)

    def once(self, call: timing.Call) -> None:
        """Time one call. pytest-benchmark saves the rows only of a case that timed something."""
        if self.benchmark.stats is None:  # and it lets a case time only one thing
            self.clock(timing.Rounds(lambda: self.place.timer(call, 1), 1))

    def record(
        self,
        table: str,
        case: str,
        figures: Mapping[str, float],
        *,
        unit: Literal["seconds", "share", "count", "error"] = "seconds",
        listed: bool = True,
        notes: Sequence[str] = (),
        settings: Mapping[str, float] | None = None,
    ) -> None:
        """Add a row to the report. In every unit, less is better.

        A row that is not `listed` reaches the manual only if a peer wins it.
        """
        row = {"table": table, "case": case, "figures": figures, "unit": unit, "listed": listed}
        row |= {"notes": notes, "settings": settings}
        self.benchmark.extra_info.setdefault("rows", []).append(row)


def _median(rounds: timing.Rounds) -> float:
    return statistics.median(rounds.measure() for _ in range(rounds.count))
