"""`make bench`."""

from collections import defaultdict
from pathlib import Path
from statistics import median

import click

from bench import report
from bench.targets import ROWS, TRIALS


@click.command()
@click.argument("scenarios", nargs=-1, type=click.Choice(list(TRIALS)))
@click.option("--repeat", type=click.IntRange(min=1), default=3, show_default=True)
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="Draw it here too.")
def main(scenarios: tuple[str, ...], repeat: int, plot: Path | None) -> None:
    """Run all scenarios, or those named, and print the medians. Each trial goes to stderr."""
    samples: dict[str, list[float]] = defaultdict(list)
    for scenario in scenarios or TRIALS:
        # In turns, so that a change in the machine's speed hits every contender alike.
        for _ in range(repeat):
            for who, trial in TRIALS[scenario].items():
                figures = trial()
                shown = ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
                click.echo(f"{scenario}, {who}: {shown}", err=True)
                for name, value in figures.items():
                    samples[f"{scenario}.{who}.{name}"].append(value)
    medians = {key: median(values) for key, values in samples.items()}
    rows = [row for row in ROWS if row.value in medians]
    click.echo(report.table(rows, medians))
    if plot:
        report.plot(rows, medians, plot)


main()
