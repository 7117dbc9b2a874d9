"""Writes docs/performance.md and its plots from runs saved with `pytest --benchmark-json`."""

import argparse
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bench.results import US, Row, load, show_ratio

Sections = dict[str, list[Row]]

SWEEP = "Sweep of shapes"
# Each table, in the page's order: its plot, and what a reader must know about it.
TABLES = {
    "Scan": ("share", "Inclusive sums of 1-D arrays. Device time."),
    "Axes": ("bars", "`cumsum` of about 2^26 `float32` values. Device time."),
    SWEEP: ("share", "`cumsum` of about 2^26 `float32` values in a 2-D array. Device time."),
    "Dtypes": ("", "`cumsum`. Device time."),
    "Operators and segments": (
        "bars",
        "2^27 elements. Device time. Offsets are `int32`; CUB and JAX read an `int32` key for each"
        " element in their place.",
    ),
    "Sort": ("bars", "1-D keys. In skewed keys, one bit in eight is set. Device time."),
    "Sort family": ("bars", "Device time."),
    "Wall time of a call": (
        "time",
        "Back-to-back calls on CuPy arrays. CUB allocates nothing here, and the others allocate"
        " their results.",
    ),
    "Stalls": ("", "Kernels compiled to hold tiles back until another block has done their work."),
    "Fallbacks": ("", "The share of tiles that another block had to redo, on an undisturbed GPU."),
    "Float quality": ("", "The running sum of 2^28 `float32` values in [0, 1)."),
    "Scratch memory": (
        "",
        "GPU memory beyond the result, as a share of the input and any returned indices.",
    ),
    "First call": (
        "",
        "On 2^22 `int32` values, in a new process, after imports and CUDA start-up.",
    ),
    "Host arrays": ("time", "NumPy arrays in and out, once compiled. Transfers are counted."),
    "Host memory": ("", "Peak memory beyond the result, as a share of the result."),
}


def _goals(row: Row) -> list[str]:
    goals = [f"≥ {show_ratio(peer, least)} {peer}" for peer, least in row.targets.items()]
    if row.slack:
        goals[-1] += f" or within {row.show(row.slack)}"
    return goals + ([] if row.limit is None else [f"≤ {row.show(row.limit)}"])


def _verdict(row: Row) -> str:
    if row.misses():
        return "**missed**"
    return "not judged" if row.unjudged() else "met" if _goals(row) else ""


def _cell(row: Row, name: str) -> str:
    if name not in row.figures:
        return ""
    text = row.show(row.figures[name])
    if name != US and row.unit == "seconds":
        text += f" ({show_ratio(name, row.speed_up(name))})"
    return text


def _markdown(header: list[str], lines: Iterable[list[str]]) -> str:
    table = [header, ["---"] * len(header), *lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in table)


def _table(rows: list[Row]) -> str:
    names = [US, *dict.fromkeys(peer for row in rows for peer in row.peers)]
    return _markdown(
        ["Case", *names, "Target", ""],
        (
            [row.case, *(_cell(row, name) for name in names), ", ".join(_goals(row)), _verdict(row)]
            for row in rows
        ),
    )


def _notes(rows: list[Row]) -> str:
    cases: dict[str, list[str]] = {}
    for row in rows:
        for note in row.notes:
            cases.setdefault(note, []).append(row.case)
    return "\n".join(
        f"- {note} ({'; '.join(where) if len(where) < 4 else f'{len(where)} cases'})."
        for note, where in cases.items()
    )


def _machine_name(machine: dict[str, Any]) -> str:
    return f"{machine.get('gpu', 'No GPU')}, {machine['cores']} cores of {machine['cpu']}"


def _machines(sections: Sections) -> str:
    software: dict[str, dict[str, str]] = {}
    for rows in sections.values():
        for row in rows:
            versions = software.setdefault(_machine_name(row.machine), {})
            versions |= row.machine["versions"]
            if row.machine.get("cub"):
                versions["CUB"] = " and ".join(row.machine["cub"])
    return _markdown(
        ["Machine", "Software"],
        ([name, ", ".join(map(" ".join, found.items()))] for name, found in software.items()),
    )


def _shortfalls(sections: Sections) -> str:
    lines = []
    for section, rows in sections.items():
        for row in rows:
            if row.winners() or row.misses():
                ahead = dict.fromkeys(row.winners() + row.misses())
                theirs = [f"{name} {_cell(row, name)}" for name in ahead if name != "limit"]
                missed = ", ".join(_goals(row)) if row.misses() else ""
                lines.append([section, row.case, _cell(row, US), ", ".join(theirs), missed])
    if not lines:
        return "In these runs no peer beats us, and no target is missed."
    return _markdown(["Table", "Case", US, "Against", "Missed target"], lines)


def _plot(section: str, rows: list[Row], docs: Path) -> str:
    from bench import plots

    kind = TABLES[rows[0].table][0]
    name = f"plots/{re.sub(r'[^a-z0-9]+', '-', section.lower())}.png"
    (docs / "plots").mkdir(parents=True, exist_ok=True)
    if kind == "bars":
        drawn = plots.bars(rows, docs / name)
    else:
        drawn = bool(kind) and plots.curves(rows, docs / name, as_share_of_copy=kind == "share")
    return f"![{section}]({name})" if drawn else ""


def write_page(sections: Sections, docs: Path) -> None:
    blocks = [
        "# Performance",
        "<!-- Written by `python -m bench.report`. Edit bench/, not this page. -->",
        "Each row compares calls made in one run on one machine. The figure in brackets is our"
        " speed over that peer's: above 1x or 100%, we are faster. See also [where we lose]"
        "(#where-we-lose-or-miss-a-target) and the [method](#method).",
        _machines(sections),
    ]
    for section, rows in sections.items():
        machines = "; ".join(dict.fromkeys(_machine_name(row.machine) for row in rows))
        table = _table(rows)
        if section == SWEEP:
            table = f"<details><summary>Every point</summary>\n\n{table}\n\n</details>"
        blocks += [f"## {section}", f"{TABLES[rows[0].table][1]} Machine: {machines}."]
        blocks += [_plot(section, rows, docs), table, _notes(rows)]
    blocks += ["## Where we lose or miss a target", _shortfalls(sections)]
    blocks.append(Path(__file__).with_name("method.md").read_text(encoding="utf-8"))
    (docs / "performance.md").write_text("\n\n".join(filter(None, blocks)), encoding="utf-8")


def _summary_line(row: Row) -> str:
    words = [row.show(row.figures[US]).replace(" ", "")]
    if row.limit is not None:
        words[0] += f"/{row.show(row.limit).replace(' ', '')}"
    for peer in row.peers:
        if row.unit != "seconds":
            words.append(f"{peer} {row.show(row.figures[peer])}")
        else:
            target = f"/{row.targets[peer]:.3g}" if peer in row.targets else ""
            words.append(f"{peer} {row.speed_up(peer):.3g}{target}".replace(" 0.", " ."))
    mark = "!" if row.misses() else "?" if row.unjudged() else " "
    case = re.sub(r"\b([fiu])(?:loat|nt|int)(?=\d)|,(?= )", r"\1", row.case)  # float32 is f32
    return f"{mark}{case}: {' '.join(words)}".replace("PyTorch", "torch")


def summary(sections: Sections, only_misses: bool) -> Iterator[str]:
    yield "case: our figure[/limit], then peer speed-up[/target]. ! missed, ? peer absent"
    for section, rows in sections.items():
        yield f"# {section}: {sum(bool(row.misses()) for row in rows)} of {len(rows)} missed"
        if section == SWEEP:
            shares: dict[str, list[str]] = {}
            for row in rows:
                assert row.curve
                point = f"{row.curve[1]}:{100 * row.speed_up('copy'):.0f}{'!' * bool(row.misses())}"
                shares.setdefault(row.curve[0], []).append(point)
            yield from (f" {name} (% of copy) {' '.join(line)}" for name, line in shares.items())
        else:
            yield from (_summary_line(row) for row in rows if row.misses() or not only_misses)
        if notes := _notes(rows):
            yield notes
    machines = [row.machine for rows in sections.values() for row in rows]
    yield from dict.fromkeys(f"{_machine_name(m)}, CUB {m.get('cub')}" for m in machines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="later runs override earlier ones")
    parser.add_argument("--summary", action="store_true", help="print each row, and write nothing")
    parser.add_argument("--misses", action="store_true", help="the same, for missed targets only")
    parser.add_argument("--docs", type=Path, default=Path(__file__).parents[1] / "docs")
    options = parser.parse_args()
    try:
        found = load(options.runs)
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"cannot read a saved run of bench/: {error!r}")
    order = list(TABLES)
    sections = dict(sorted(found.items(), key=lambda item: order.index(item[1][0].table)))
    if options.summary or options.misses:
        print(*summary(sections, options.misses), sep="\n")
    elif any(row.machine["cut_down"] for rows in sections.values() for row in rows):
        parser.error("a run made with --most-elements does not measure what its cases say")
    else:
        write_page(sections, options.docs)


if __name__ == "__main__":
    main()
