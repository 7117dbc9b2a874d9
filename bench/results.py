"""Saved benchmark runs as rows."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

US = "numba_scan"
# Bounds on our speed, and not rivals.
YARDSTICKS = (
    "copy",
    "read",
    "undisturbed",
    "torch.neg",
    "a * b",
    "linear_recurrence",
    "our topk",
    "our median",
)


@dataclass
class Row:
    """What `Race.record` saved, and the machine that measured it."""

    table: str
    case: str
    figures: dict[str, float]
    unit: str
    listed: bool
    notes: list[str]
    settings: dict[str, float] | None
    machine: dict[str, Any]

    @property
    def section(self) -> str:
        on_host = self.table.startswith("Host")
        return f"{self.table}, {self.machine['cores']} cores" if on_host else self.table

    @property
    def peers(self) -> list[str]:
        return [name for name in self.figures if name != US]

    def speed_up(self, peer: str) -> float:
        return self.figures[peer] / self.figures[US]

    @property
    def best_rival(self) -> str | None:
        rivals = [peer for peer in self.peers if peer not in YARDSTICKS]
        return min(rivals, key=self.figures.__getitem__, default=None)

    @property
    def is_lost(self) -> bool:
        return self.best_rival is not None and self.figures[self.best_rival] < self.figures[US]

    def show(self, figure: float) -> str:
        if self.unit == "seconds":
            unit, scale = next(u for u in (("s", 1), ("ms", 1e-3), ("µs", 0)) if figure >= u[1])
            return f"{_three_digits(figure / (scale or 1e-6))} {unit}"
        if self.unit == "share":
            return f"{_three_digits(100 * figure)}%"
        return f"{figure:,.0f}" if self.unit == "count" else f"{figure:.1e}"


def _three_digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def show_ratio(peer: str, ratio: float) -> str:
    if peer in YARDSTICKS:
        return f"{ratio:.1%}"
    return f"{ratio:.2f}x" if ratio < 100 else f"{ratio:,.0f}x"


def load(paths: Iterable[Path]) -> dict[str, list[Row]]:
    """The rows of each section. A case in a later file replaces the same case in an earlier one."""
    sections: dict[str, dict[str, Row]] = {}
    for path in paths:
        run = json.loads(path.read_text())
        machine = run["machine_info"]["bench"]
        for benchmark in run["benchmarks"]:
            for saved in benchmark["extra_info"].get("rows", ()):
                row = Row(**saved, machine=machine)
                sections.setdefault(row.section, {})[row.case] = row
    return {section: list(rows.values()) for section, rows in sections.items()}
