"""The plot of the README: our speed over the best peer's, on each kind of work."""

from pathlib import Path

from matplotlib.figure import Figure

from bench.results import Row

_WIN, _LOSS = "#0b7a3b", "#d55e00"
# The label of each bar, by the table and the case that it shows.
_LABELS = {
    ("Scan", "float32, 2^28"): "Sum of 2^28 float32",
    ("Scan", "cumprod, float32, 2^28"): "Product of 2^28 float32",
    ("Scan", "float32 sum by offsets, 2^27, power-law segments"): "Sum of 2^27 in segments",
    ("Sort", "uint32, 2^28, uniform"): "Sort of 2^28 uint32",
    ("Sort", "uint64, 2^28, uniform"): "Sort of 2^28 uint64",
    ("Sort", "argsort, float32, (2^16, 1024), axis 1"): "Argsort of rows of 1,024",
    ("Selection", "top 50 of (256, 2^17), float32"): "Top 50 of (256, 2^17)",
    ("Selection", "median of 2^26"): "Median of 2^26",
    ("Sampling", "(32, 151936), peaked"): "Top-p sampling of (32, 151936)",
    ("Groups and search", "`compress` of half, with `size`"): "Compress of 2^26",
    ("Groups and search", "`reduce_by_key` of `float32`, with `size`"): "Reduce by key of 2^26",
    ("Groups and search", "`unique`, wall"): "Unique of 2^26",
    ("Groups and search", "`searchsorted` of random values"): "Searchsorted of 2^26",
    ("Small calls", "scan of 2^16, CuPy arrays"): "One scan of 2^16, wall time",
    ("Small calls", "sort of 2^16, CuPy arrays"): "One sort of 2^16, wall time",
    ("PyTorch", "cumprod, float32, (2^19, 192), axis 1"): "Large product, with gradient",
    ("PyTorch", "cumsum, float32, (32, 1000), axis 1"): "Small sum, with gradient",
    ("JAX", "cumsum, float32, 2^26"): "Sum of 2^26 under jax.jit",
    ("Host arrays", "cumsum, float32, 2^27"): "Sum of 2^27 on the CPU",
}


def bars(measured: list[Row], path: Path) -> None:
    """One bar for each labelled row that has a rival."""
    found = {(row.table, row.case): row for row in measured if row.best_rival}
    rows = {label: found[key] for key, label in _LABELS.items() if key in found}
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
