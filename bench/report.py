"""The table and the plot."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

from bench.targets import Row, Samples

_VERDICTS = {True: "met", False: "**missed**", None: ""}


def table(rows: Sequence[Row], samples: Samples) -> str:
    lines = [
        "| Work | trainwarden | Against | Ratio | Spread | Target | |",
        "|---|--:|--:|--:|--:|--:|---|",
    ]
    for row in rows:
        bound = f"≥ {row.least:g}" if row.least is not None else ""
        bound = f"≤ {row.most:g}" if row.most is not None else bound
        cells = (
            row.title,
            f"{_rounded(median(samples[row.value]))}{row.unit}",
            f"{_rounded(median(samples[row.against]))}{row.unit}" if row.against else "",
            f"{row.measure(samples):.2f}" if row.against else "",
            _spread(row, row.measures(samples)),
            bound,
            _VERDICTS[row.is_met(samples)],
        )
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def plot(rows: Sequence[Row], samples: Samples, path: Path) -> None:
    """The rows that have a target against the Job controller."""
    from matplotlib.figure import Figure

    shown = [r for r in reversed(rows) if ".go." in (r.against or "") and (r.most or r.least)]
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    axes = figure.subplots()
    titles = [f"{row.title} ({'more' if row.least else 'less'} is better)" for row in shown]
    colours = ["#2a7f62" if row.is_met(samples) else "#c8553d" for row in shown]
    ratios = [row.measure(samples) for row in shown]
    below = [row.measure(samples) - min(row.measures(samples)) for row in shown]
    above = [max(row.measures(samples)) - row.measure(samples) for row in shown]
    axes.barh(titles, ratios, xerr=(below, above), color=colours, ecolor="grey", height=0.6)
    # In a column of their own, where no target's mark can cross them.
    axes.secondary_yaxis("right").set_ticks(range(len(shown)), [f"{each:.2f}" for each in ratios])
    bounds = [row.most or row.least or 0 for row in shown]
    axes.plot(bounds, range(len(shown)), "k|", markersize=16, label="target")
    axes.axvline(1, color="grey", linewidth=0.8, zorder=0)
    axes.set_xlabel("trainwarden / Job controller")
    figure.legend(loc="outside lower left", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def _spread(row: Row, measures: Sequence[float]) -> str:
    """The least and the most of all trials."""
    if len(measures) == 1:
        return "one trial"
    ends = min(measures), max(measures)
    return " to ".join(f"{end:.2f}" if row.against else _rounded(end) for end in ends)


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"
