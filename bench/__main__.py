"""`make bench` and `make bench-recovery`: runs the trials, and gives the table and the plot."""

import sys
import traceback
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import click

from bench.targets import ONE_TRIAL, RECOVERY, ROWS, TRIALS, Row, Samples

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


def draw(rows: Sequence[Row], samples: Samples, path: Path) -> None:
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


@click.command()
@click.argument("scenarios", nargs=-1, type=click.Choice(list(TRIALS)))
@click.option(
    "--repeat", type=click.IntRange(min=1), help="Trials of each. [default: 3, or 1 if long]"
)
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="Draw it here too.")
def main(scenarios: tuple[str, ...], repeat: int | None, plot: Path | None) -> None:
    """Run the named scenarios, or all but those of recovery, and print the table.

    Each trial goes to stderr."""
    samples: Samples = {}
    failed = []
    for scenario in scenarios or [each for each in TRIALS if each not in RECOVERY]:
        try:
            samples = {**samples, **_run(scenario, repeat or (1 if scenario in ONE_TRIAL else 3))}
        except Exception:  # An hour's other figures are worth keeping.
            traceback.print_exc()
            failed.append(scenario)
    rows = [row for row in ROWS if row.value in samples]
    click.echo(table(rows, samples))
    if plot:
        draw(rows, samples, plot)
    if failed:
        sys.exit(f"These scenarios failed, and have no rows: {', '.join(failed)}")


def _run(scenario: str, trials: int) -> Samples:
    samples: dict[str, list[float]] = defaultdict(list)
    # In turns, so that a change in the machine's speed hits every contender alike.
    for _ in range(trials):
        for who, trial in TRIALS[scenario].items():
            figures = trial()
            shown = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
            click.echo(f"{scenario}, {who}: {shown}", err=True)
            for name, value in figures.items():
                samples[f"{scenario}.{who}.{name}"].append(value)
    return samples


if __name__ == "__main__":
    main()
