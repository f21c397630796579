"""`make bench` and `make bench-recovery`."""

import sys
import traceback
from collections import defaultdict
from pathlib import Path

import click

from bench import report
from bench.targets import ONE_TRIAL, RECOVERY, ROWS, TRIALS, Samples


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
    click.echo(report.table(rows, samples))
    if plot:
        report.plot(rows, samples, plot)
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


main()
