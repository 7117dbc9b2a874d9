"""Writes docs/performance.md and its plot from runs saved with `pytest --benchmark-json`."""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bench.results import US, YARDSTICKS, Row, load, show_ratio

Sections = dict[str, list[Row]]

# Each table, in the page's order, and what a reader must know about it.
TABLES = {
    "Scan": "Sums of 1-D arrays, unless a row says otherwise. Device time.",
    "Sort": "In skewed keys, one bit in eight is set. Rows hold normal floats. Device time.",
    "Selection": "Normal floats. Device time, unless a row says wall.",
    "Sampling": "`top_p=0.9`, beside a sort of each row. Flat logits are normal. Wall time.",
    "Totals": "Random indices. PyTorch's `index_add_` is not repeatable. Wall time.",
    "Groups and search": "2^26 `int32` keys below 2^20. Device time, unless a row says wall.",
    "Small calls": "Wall time on `float32`. Every scan's peer is a plain `torch.cumsum` of 10,000.",
    "PyTorch": "Forward and backward passes together.",
    "Models": "Tensors with many lines. Device time, unless a row says wall.",
    "JAX": "Under `jax.jit`. Wall time.",
    "Your own kernels": "The kernels of the [tutorial](tutorial.md). Device time.",
    "Host arrays": "NumPy arrays in and out. Transfers are counted.",
    "Float quality": "The running sum of 2^28 `float32` values in [0, 1).",
    "Other costs": "Scratch is a share of the input.",
}
_NOISE = 0.05  # a peer that is ahead by less is not counted among the losses


def _markdown(header: list[str], lines: Iterable[list[str]]) -> str:
    table = [header, ["---"] * len(header), *lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in table)


def _against(row: Row, peer: str | None) -> str:
    if peer is None:
        return ""
    if row.unit != "seconds":
        return f"{peer}: {row.show(row.figures[peer])}"
    return f"{show_ratio(peer, row.speed_up(peer))} {peer}"


def _table(rows: list[Row]) -> str:
    if rows[0].table == "Float quality":
        names = list(rows[0].figures)
        lines = ([row.case, *(row.show(row.figures[name]) for name in names)] for row in rows)
        return _markdown(["", *names], lines)

    def line(row: Row) -> list[str]:
        bound = next((peer for peer in row.peers if peer in YARDSTICKS), None)
        rival = _against(row, row.best_rival)
        rival = f"**{rival}**" if row.is_lost else rival
        return [row.case, row.show(row.figures[US]), rival, _against(row, bound)]

    lines = [line(row) for row in rows if row.listed]
    header = ["Case", "Ours", "Against the best peer", "Share of a bound's speed"]
    kept = [column for column in range(4) if any(each[column] for each in lines)]
    return _markdown([header[c] for c in kept], ([each[c] for c in kept] for each in lines))


def _losses(sections: Sections) -> str:
    lines = [
        [section, row.case, _against(row, row.best_rival)]
        for section, rows in sections.items()
        for row in rows
        if not row.listed and row.best_rival and row.speed_up(row.best_rival) < 1 - _NOISE
    ]
    count = sum(not row.listed for rows in sections.values() for row in rows)
    opening = f"Losses in the tables are in bold. The benchmarks have {count} more cases"
    if not lines:
        return f"{opening}, and in none is a peer more than {_NOISE:.0%} ahead."
    table = _markdown(["Table", "Case", "Against the best peer"], lines)
    return f"{opening}, and a peer is more than {_NOISE:.0%} ahead in these:\n\n{table}"


def _machine(machine: dict[str, Any]) -> str:
    versions = machine["versions"] | (
        {"CUB": " and ".join(machine["cub"])} if machine.get("cub") else {}
    )
    software = ", ".join(map(" ".join, versions.items()))
    return (
        f"{machine.get('gpu', 'No GPU')}, {machine['cores']} cores of {machine['cpu']}; {software}."
    )


def write_page(sections: Sections, docs: Path) -> None:
    from bench import plots

    everything = [row for rows in sections.values() for row in rows]
    plots.bars(everything, docs / "speed.png")
    machines = {row.machine.get("gpu"): row.machine for row in reversed(everything)}
    blocks = [
        "# Performance",
        "<!-- Written by `python -m bench.report`. Edit bench/, not this page. -->",
        "Each ratio is our speed over a peer's, in the same run: above 1x, we are faster.",
        "![Our speed over the best peer's, on each kind of work](speed.png)",
        *map(_machine, machines.values()),
    ]
    for section, rows in sections.items():
        if any(row.listed for row in rows):
            blocks += [f"## {section}\n{TABLES[rows[0].table]}", _table(rows)]
    blocks += ["## Where we lose", _losses(sections)]
    blocks.append(Path(__file__).with_name("method.md").read_text(encoding="utf-8"))
    (docs / "performance.md").write_text("\n\n".join(blocks), encoding="utf-8")


def summary(sections: Sections) -> Iterator[str]:
    """Every row, against every peer."""
    for section, rows in sections.items():
        yield f"# {section}"
        for row in rows:
            peers = [_against(row, peer) for peer in row.peers]
            yield f"{row.case}: {', '.join([row.show(row.figures[US]), *peers, *row.notes])}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.report", description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path, help="later runs override earlier ones")
    parser.add_argument("--summary", action="store_true", help="print each row, and write nothing")
    parser.add_argument("--docs", type=Path, default=Path(__file__).parents[1] / "docs")
    options = parser.parse_args()
    try:
        found = load(options.runs)
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"cannot read a saved run of bench/: {error!r}")
    order = list(TABLES)
    sections = dict(sorted(found.items(), key=lambda item: order.index(item[1][0].table)))
    if options.summary:
        print(*summary(sections), sep="\n")
    elif any(row.machine["cut_down"] for rows in sections.values() for row in rows):
        parser.error("a run made with --most-elements does not measure what its cases say")
    else:
        write_page(sections, options.docs)


if __name__ == "__main__":
    main()
