"""`trainwarden usage`."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import click

from controller.api.job_record import shown_name
from controller.api.text import count
from controller.views.progress import with_live
from controller.views.usage import GpuHours, OfJob, Usage, figure, gpus_held, share, usage_of
from trainwarden.jobs.history import deleted_in, find_runs, is_since
from trainwarden.jobs.progress import LiveLogs
from trainwarden.options import (
    all_namespaces_option,
    jobs_choice,
    output_option,
    scope_of,
    since_option,
    with_cluster,
)
from trainwarden.session import Session, check_choice, with_pods
from trainwarden.terminal import age, echo_json, heading, paragraph, table

_MAX_ROWS = 10
_LOG_SECONDS = 10
_HOURS = ("GPU-HOURS", "USEFUL", "MOST LOST TO")


@click.command()
@all_namespaces_option
@jobs_choice
@since_option
@output_option("wide", "json", help="wide lists every job and node, not only the first ten.")
@with_cluster
def usage(
    session: Session,
    names: tuple[str, ...],
    everywhere: bool,
    selector: str | None,
    since: datetime | None,
    output: str,
) -> None:
    """Say where the GPU time went, and who holds GPUs now and does nothing.

    Deleted jobs count for as long as their records are kept.
    """
    if names and everywhere:
        raise click.UsageError("names cannot be combined with -A")
    namespace = None if everywhere else session.namespace
    if names:
        check_choice(names, selector)
        jobs = find_runs(session, names)
    else:
        jobs = session.all_jobs(namespace, selector)
        jobs += deleted_in(session, namespace, jobs, selector)
    pairs = with_pods(jobs, session.all_pods(namespace))
    # A job that ended long ago may still hold GPUs.
    pairs = [
        (j, pods)
        for j, pods in pairs
        if is_since(j, since) or gpus_held(j, pods, datetime.now(UTC))
    ]
    # A running attempt's steps are not stored, so they come from its log.
    with_gpus = (pair for pair in pairs if any(role.gpus for role in pair[0].roles.values()))
    live = LiveLogs(session.client, _LOG_SECONDS).read_all(with_gpus, in_depth=True)
    now = datetime.now(UTC)
    found = usage_of([(with_live(j, live.get(j.metadata.uid)), pods) for j, pods in pairs], now)
    if output == "json":
        echo_json(found)
    else:
        flags = scope_of(session).flags(namespace or "NAMESPACE")
        lines = lines_of(found, now, everywhere=everywhere, wide=output == "wide", flags=flags)
        click.echo("\n".join(lines))


def lines_of(
    usage: Usage, now: datetime, *, everywhere: bool, wide: bool, flags: str = ""
) -> Iterator[str]:
    """`flags` are for the commands that it advises."""

    def section(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
        shown = rows if wide else rows[:_MAX_ROWS]
        if rows:
            yield from (*heading(title), *table([header, *shown], 2))
        if len(rows) > len(shown):
            yield f"  ({len(rows) - len(shown)} more, which -o wide lists)"

    def name(namespace: str, job: str) -> str:
        return f"{namespace}/{job}" if everywhere else job

    def run(job: OfJob) -> str:
        return name(job.namespace, shown_name(job.name, job.uid, is_deleted=job.deleted))

    def by_cause(hours: dict[str, float]) -> list[Sequence[str]]:
        return [(cause, figure(h), share(h, usage.gpu_hours.total)) for cause, h in hours.items()]

    yield from paragraph(summary_of(usage), 0)
    rows: list[Sequence[str]] = [
        (name(each.namespace, each.name), str(each.gpus), age(each.since, now), each.why)
        for each in usage.idle
    ]
    yield from section("Holding GPUs and doing nothing", ("JOB", "GPUS", "FOR", "WHY"), rows)
    if rows:
        yield from paragraph(
            f"`trainwarden cancel NAME{flags}` frees a job's GPUs, and keeps its logs."
        )
    header = ("CAUSE", "GPU-HOURS", "SHARE")
    yield from section("Lost", header, by_cause(usage.gpu_hours.lost))
    advice = [(run(j), text) for j in usage.jobs for text in j.gpu_hours.advice]
    yield from heading("What would help") if advice else ()
    for job, text in advice if wide else advice[:_MAX_ROWS]:
        yield from paragraph(f"{job}: {text}")
    if len(advice) > _MAX_ROWS and not wide:
        yield f"  ({len(advice) - _MAX_ROWS} more, which -o wide lists)"
    title = "Useful only if checkpointed, since the job then failed"
    yield from section(title, header, by_cause(usage.in_failed_jobs))
    rows = [(n.namespace, str(n.jobs), str(n.gpus), *_cells(n.gpu_hours)) for n in usage.namespaces]
    yield from section("Namespaces", ("NAMESPACE", "JOBS", "GPUS", *_HOURS), rows * everywhere)
    rows = [(run(j), j.state, *_cells(j.gpu_hours)) for j in usage.jobs]
    yield from section("Jobs", ("JOB", "STATE", *_HOURS), rows)
    rows = [
        (n.node, str(n.failures), str(n.jobs), ", ".join(f"{k} {c}" for c, k in n.causes.items()))
        for n in usage.nodes
    ]
    yield from section(
        "Nodes on which failures began", ("NODE", "FAILURES", "JOBS", "CAUSES"), rows
    )


def summary_of(usage: Usage) -> str:
    hours, idle = usage.gpu_hours, sum(each.gpus for each in usage.idle)
    text = "No job here has held a GPU."
    if usage.jobs:
        deleted = sum(each.deleted for each in usage.jobs)
        jobs = count(len(usage.jobs), "job") + f" ({deleted} deleted)" * bool(deleted)
        text = (
            f"{figure(hours.total)} GPU-hours in {jobs}, "
            f"{hours.useful_share} of them useful. Held now: {count(usage.gpus, 'GPU')}"
            + (f", {idle} doing nothing." if idle else ".")
        )
    if hours.is_upper_bound and hours.unverified == hours.useful:
        text += " No steps are known, so loading, saving and repeated steps count as useful."
    elif hours.is_upper_bound:
        text += (
            f" Of the {figure(hours.useful)} useful GPU-hours, {figure(hours.unverified)} are an "
            "upper bound, since no known step explains them."
        )
    if older := usage.jobs_without_history:
        text += f" The runs of {count(older, 'job')} from an earlier release are not counted."
    return text


def _cells(hours: GpuHours) -> tuple[str, str, str]:
    worst = (f"{cause} ({share(h, hours.total)})" for cause, h in hours.lost.items())
    return figure(hours.total), hours.useful_share, next(worst, "")
