"""The flags of `usage`."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from trainwarden.options import (
    all_namespaces_option,
    jobs_argument,
    output_option,
    selector_option,
    with_cluster,
)

if TYPE_CHECKING:
    from trainwarden.session import Session


@click.command()
@jobs_argument
@all_namespaces_option
@selector_option
@output_option("wide", "json", help_="wide lists every job and node, not only the first ten.")
@with_cluster
def usage(
    session: "Session", names: tuple[str, ...], everywhere: bool, selector: str | None, output: str
) -> None:
    """Say where the GPU time went, and who holds GPUs now and does nothing."""
    from controller.views.usage import usage_of
    from trainwarden.jobs.inventory import all_jobs, all_pods, chosen_jobs, with_pods
    from trainwarden.terminal import echo_json
    from trainwarden.usage.report import lines_of

    if names and everywhere:
        raise click.UsageError("names cannot be combined with -A")
    namespace = None if everywhere else session.namespace
    jobs = (
        chosen_jobs(session, names, selector) if names else all_jobs(session, namespace, selector)
    )
    now = datetime.now(UTC)
    found = usage_of(with_pods(jobs, all_pods(session, namespace)), now)
    if output == "json":
        echo_json(found)
    else:
        click.echo("\n".join(lines_of(found, now, everywhere=everywhere, wide=output == "wide")))
