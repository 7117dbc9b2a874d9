"""The plot of the README: our speed over the best peer's, on each kind of work."""

from pathlib import Path

from matplotlib.figure import Figure

from bench.results import Row

_WIN, _LOSS = "#0b7a3b", "#d55e00"


def bars(rows: dict[str, Row], path: Path) -> None:
    """One bar for each labelled row."""
    cases, names = list(rows), [str(row.best_rival) for row in rows.values()]
    ratios = [row.speed_up(name) for row, name in zip(rows.values(), names, strict=True)]
    figure = Figure(figsize=(9, 0.9 + 0.27 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = [_WIN if ratio >= 1 else _LOSS for ratio in ratios]
    drawn = axes.barh(cases, [ratio - 1 for ratio in ratios], left=1, color=colours)
    labels = [f"{ratio:.2f}x {name}" for name, ratio in zip(names, ratios, strict=True)]
    axes.bar_label(drawn, labels, padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.set_xlim(min(1, *ratios) / 2, max(1, *ratios) * 2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_xlabel("Our speed over the fastest peer's")
    axes.invert_yaxis()
    figure.savefig(path, dpi=90)
