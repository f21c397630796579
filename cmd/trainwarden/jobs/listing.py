"""`trainwarden jobs`."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

import click
from msgspec.structs import asdict, replace

from controller.api.job import Job, JobObject, Kind
from controller.api.job_record import JOB_RECORDS
from controller.api.pod import Pod
from controller.api.text import count, name_some
from controller.api.times import LONG_AGO, format_duration
from controller.kube.resources import PODS
from controller.views.job_view import duration_of
from controller.views.pods import selectors_of
from controller.views.rows import Row, row_of
from controller.views.summary import DELETED, by_cause, summarize
from informers import Informer
from trainwarden.jobs.history import deleted_in, find_run, find_runs, is_run_name
from trainwarden.jobs.judging import LIST_SECONDS, REJUDGE_SECONDS, JobAndPods, Judge
from trainwarden.jobs.live import Live, WatchedPods
from trainwarden.jobs.progress import RunningJobs, cells_of
from trainwarden.options import (
    all_namespaces_option,
    jobs_choice,
    output_option,
    since_option,
    with_cluster,
)
from trainwarden.parameters import STATES
from trainwarden.session import NoSuchJobError, Session
from trainwarden.terminal import (
    age,
    echo_json,
    natural,
    paragraph,
    room_for_last,
    safe,
    styled,
    table_row,
    warn,
    widths_of,
)

# On a narrow screen these go, in this order, until the cause has its room.
_EXPENDABLE = ("AGE", "KIND", "RESTARTS", "READY", "DELETED", "LOSS")
_CAUSE_ROOM = 44
_WIDE_ONLY = ("OPERATOR", "QUEUE", "NODES", "LABELS")
_LONGEST_STATE = len("Restarting")
# A big job's pods change many times a second.
_WATCH_PAUSE_SECONDS = 0.2
_BY_CAUSE_SECONDS = 30
_MAX_NAMED = 20


class Entry(NamedTuple):
    job: Job
    # None if the user may not list pods.
    pods: Sequence[Pod] | None
    # Without the figures that change while it runs, which a watch is not to print lines for.
    row: Row


# As with kubectl, the smallest comes first.
SORT_KEYS: Mapping[str, Callable[[Row], Any]] = {
    "name": lambda row: 0,
    "created": lambda row: row.created or LONG_AGO,
    "state": lambda row: (row.state, row.failure, row.reason),
    "duration": lambda row: row.duration_seconds or 0,
    "gpus": lambda row: row.gpus or 0,
    "restarts": lambda row: row.restarts,
    "loss": lambda row: row.loss_order,
}


@dataclass(frozen=True, kw_only=True)
class Options:
    names: Sequence[str]
    selector: str | None
    states: Sequence[str]
    everywhere: bool
    history: bool
    since: datetime | None
    sort_by: str
    by_cause: bool
    watch: bool
    output: str

    @property
    def lists_deleted(self) -> bool:
        return self.history or self.since is not None or DELETED in self.states

    @property
    def shows_runs(self) -> bool:
        """True if deleted jobs go by their runs' names. A plain watch keeps the name it showed."""
        return self.lists_deleted or any(map(is_run_name, self.names))

    def admits(self, row: Row) -> bool:
        """By its state and its end."""
        is_recent = self.since is None or row.ended is None or row.ended >= self.since
        return is_recent and row.state in (self.states or [row.state])

    def order_of(self, row: Row) -> Any:
        run = row.created or LONG_AGO, not row.deleted, row.deleted_at or LONG_AGO
        return SORT_KEYS[self.sort_by](row), row.namespace, natural(row.name), row.kind, run


class Table:
    """Its columns and their widths are fixed by the first rows, since a watch prints more."""

    def __init__(self, rows: Iterable[Row], options: Options) -> None:
        self._wide = wide = options.output == "wide"
        self._shows_runs = options.shows_runs
        longest_state = Row("", "", "", "-" * _LONGEST_STATE * options.watch)
        cells = [self._cells(row) for row in (*rows, longest_state)]
        hidden = (*(() if wide else _WIDE_ONLY), *(() if options.everywhere else ("NAMESPACE",)))
        hidden += () if options.shows_runs else ("DELETED",)
        unknown = [name for name in cells_of(None) if all(each[name] == "-" for each in cells)]
        names = [name for name in cells[0] if name not in (*hidden, *unknown)]
        widths = widths_of([names, *([each[name] for name in names] for each in cells)])
        self._widths = dict(zip(names, widths, strict=True))
        for name in () if wide else _EXPENDABLE:
            room = room_for_last(list(self._widths.values()))
            is_asked_for = name == "LOSS" and options.sort_by == "loss"
            if room is not None and room < min(_CAUSE_ROOM, widths[-1]) and not is_asked_for:
                self._widths.pop(name, None)

    def print(self, row: Row | None = None) -> None:
        """Without a row, it prints the header."""
        values = self._cells(row) if row else {name: name for name in self._widths}
        cells = [values[name] for name in self._widths]
        click.echo(table_row(cells, list(self._widths.values()), whole=self._wide))

    def _cells(self, row: Row) -> dict[str, str]:
        nodes = f"{len(row.nodes)}-nodes" if len(row.nodes) > 3 else ",".join(row.nodes)
        duration, now = row.duration_seconds, datetime.now(UTC)
        deleted = f"{age(row.deleted_at, now)} ago" if row.deleted_at else "yes"
        return {
            "NAMESPACE": row.namespace,
            "NAME": row.run_name if self._shows_runs else row.name,
            "KIND": row.kind,
            "STATE": row.state,
            "READY": f"{'?' if row.ready is None else row.ready}/{row.replicas}",
            "RESTARTS": str(row.restarts),
            "GPUS": "?" if row.gpus is None else str(row.gpus),
            **{name: cell or "-" for name, cell in cells_of(row.progress).items()},
            "DURATION": "-" if duration is None else format_duration(duration),
            "AGE": age(row.created, now),
            "DELETED": deleted if row.deleted else "-",
            "OPERATOR": row.operator or "<none>",
            "QUEUE": row.queue or "<none>",
            "NODES": nodes or "<none>",
            "LABELS": ",".join(map("=".join, row.labels.items())) or "<none>",
            "CAUSE": row.cause if self._wide else row.headline,
        }


@click.command()
@all_namespaces_option
@jobs_choice
@click.option("--state", type=STATES, multiple=True, help="Only these, as in Failed,Blocked.")
@click.option("--history", is_flag=True, help="Deleted jobs too. --since implies it.")
@since_option
@click.option("--sort-by", type=click.Choice(SORT_KEYS), default="name", help="The smallest first.")
@click.option("--by-cause", is_flag=True, help="Group the failed jobs by their cause.")
@click.option("-w", "--watch", is_flag=True, help="Then print each change, until Ctrl-C.")
@output_option("wide", "name", "json", help="wide adds more columns, and cuts nothing.")
@with_cluster
def jobs(session: Session, state: tuple[list[str], ...], **flags: Any) -> None:
    """List jobs of every kind, with the cause of each that is stuck or failed."""
    options = Options(states=[each for given in state for each in given], **flags)
    if options.names and (options.everywhere or options.selector):
        raise click.UsageError("names cannot be combined with -A or -l")
    if options.by_cause and (options.watch or options.output == "name"):
        raise click.UsageError("--by-cause cannot be combined with --watch or -o name")
    kinds = session.kinds_called("")
    found = _named(session, options)
    # A name also stands for the next job that gets it, and a run's name does not.
    plain = {name.rpartition("/")[2] for name in options.names}
    named = {(job.kind.name, job.name) for job in found if not job.deletion or job.name in plain}
    with Live(session, None if options.everywhere else session.namespace) as live:
        only = {"label_selector": options.selector} if options.selector else {}
        informers = {kind: live.watch(kind.resource, JobObject, None, **only) for kind in kinds}
        pods = live.watch_pods(selectors_of(kinds))
        refusals = live.sync(skip_forbidden=True)
        if not any(informer.has_synced() for informer in informers.values()):
            raise refusals[0]
        hidden = [kind.name for kind, informer in informers.items() if not informer.has_synced()]
        if len(hidden) > 1:
            warn(f"left out, since you may not list and watch them: {', '.join(hidden)}")
        for refusal in refusals:
            if len(hidden) <= 1 or refusal.details.kind == PODS.plural:
                warn(refusal.message)

        def is_wanted(row: Row) -> bool:
            return options.admits(row) and (not options.names or (row.kind, row.name) in named)

        source = _snapshots(session, informers, pods, options, is_wanted)
        entries, logs = next(source), RunningJobs(session.client)
        wanted = [each for each in entries.values() if is_wanted(each.row)]
        deleted = _deleted(session, options, found, [each.job for each in entries.values()])
        wanted += (each for each in deleted if options.admits(each.row))
        show = _print(session, _rows_now(logs, wanted, options), options)
        with suppress(KeyboardInterrupt):
            while options.watch:
                time.sleep(_WATCH_PAUSE_SECONDS)
                live.wait_for_change(REJUDGE_SECONDS)
                before, entries = entries, next(source)
                gone, changed = _changes(before, entries, is_wanted)
                for row in (*gone, *_rows_now(logs, changed, options)):
                    show(row)


def _named(session: Session, options: Options) -> list[Job]:
    """Raises NoSuchJobError. A deleted job's plain name counts only if such jobs are asked for."""
    if options.lists_deleted:
        return find_runs(session, options.names)
    found = [find_run(session, name) for name in options.names]
    for name, job in zip(options.names, found, strict=True):
        if job.deletion and not is_run_name(name):
            raise NoSuchJobError(f"job {job.name} has been deleted; --history lists it")
    return found


def _deleted(
    session: Session, options: Options, named: Sequence[Job], present: Sequence[Job]
) -> list[Entry]:
    """Records are read once. A watch learns of later deletions from the jobs themselves."""
    found = list({job.metadata.uid: job for job in named if job.deletion}.values())
    if options.lists_deleted and not options.names:
        namespace = None if options.everywhere else session.namespace
        found = deleted_in(session, namespace, present, options.selector)
    now = datetime.now(UTC)
    return [Entry(job, (), row_of(job, (), now)) for job in found]


def _reference(row: Row, options: Options) -> str:
    """A deleted job goes by its record, so that kubectl never acts on a later job of its name."""
    if row.deleted and options.shows_runs:
        return f"{JOB_RECORDS.kind.lower()}/{row.run_name}"
    return f"{row.kind.lower()}/{row.name}"


def _print(session: Session, rows: list[Row], options: Options) -> Callable[[Row], None]:
    """Returns how to print one more."""
    table = Table(rows, options)
    printers: dict[str, Callable[[Row], None]] = {
        "json": partial(echo_json, one_line=True),
        "name": lambda row: click.echo(safe(_reference(row, options))),
    }
    show = printers.get(options.output, table.print)
    if options.by_cause:
        _print_causes(rows, options)
    elif options.output == "json" and not options.watch:
        echo_json({"items": rows})
    elif not rows and not options.watch:
        which = " match" * any((options.names, options.selector, options.states, options.since))
        where = "" if options.everywhere else f" in {session.namespace}"
        click.echo(f"No jobs{where}{which}", err=True)
    else:
        if options.output in ("text", "wide"):
            table.print()
        for row in rows:
            show(row)
    return show


def _print_causes(rows: list[Row], options: Options) -> None:
    if options.output == "json":
        echo_json({"causes": by_cause(rows, qualified=options.everywhere)})
        return
    runs = (replace(row, name=row.run_name) for row in rows)
    groups = by_cause(runs, qualified=options.everywhere)
    for group in groups:
        at = f" at {group.location}" if group.location else ""
        title = f"{len(group.jobs)} {group.cause}" + f": {group.error}{at}" * bool(group.error)
        click.echo("\n".join(styled(line, bold=True) for line in paragraph(title, 0)))
        most = len(group.jobs) if options.output == "wide" else _MAX_NAMED
        click.echo("\n".join(paragraph(name_some(group.jobs, most))))
    click.echo(f"{sum(len(each.jobs) for each in groups)} of {len(rows)} jobs failed", err=True)


def _snapshots(
    session: Session,
    jobs: Mapping[Kind, Informer[JobObject]],
    pods: WatchedPods,
    options: Options,
    is_wanted: Callable[[Row], bool],
) -> Iterator[dict[str, Entry]]:
    """The present jobs, by UID. Only a job that has changed is parsed again."""
    parsed: dict[tuple[str, str], Job] = {}
    judge = Judge(session)
    while True:
        known, parsed = parsed, {}
        for kind, informer in jobs.items():
            parse: Callable[[JobObject], Job] = partial(session.parse, kind)
            if not known:
                parse = session.parse_many(kind, None if options.everywhere else session.namespace)
            for cached in informer.store.list():
                version = cached.metadata.uid, cached.metadata.resource_version
                parsed[version] = known.get(version) or parse(cached)
        pairs = pods.of(parsed.values())
        judge.keep_only({job.metadata.uid for job, _ in pairs})
        _read_clues(judge, pairs, options, is_wanted)
        entries, now = {}, datetime.now(UTC)
        for stored, own in pairs:
            job = judge.known(stored, own)
            entries[job.metadata.uid] = Entry(
                job, own, replace(row_of(job, own, now), progress=None)
            )
        yield entries


def _read_clues(
    judge: Judge, pairs: Sequence[JobAndPods], options: Options, is_wanted: Callable[[Row], bool]
) -> None:
    """Only for the jobs that may be shown. What is read can change any state but an ending."""

    def may_be_shown(job: Job) -> bool:
        states = [job.status.ending.type] if job.status.ending else options.states or [""]
        return any(is_wanted(Row(job.namespace, job.name, job.kind.name, s)) for s in states)

    seconds = _BY_CAUSE_SECONDS if options.by_cause else LIST_SECONDS
    late = judge.read((pair for pair in pairs if may_be_shown(pair[0])), seconds)
    if late and not options.watch:
        warn(f"no time to read the logs and events of {count(late, 'job')}; choose fewer jobs")


def _rows_now(logs: RunningJobs, entries: Sequence[Entry], options: Options) -> list[Row]:
    """In order, with their durations and with what the logs of those that run show now."""
    shows_progress = not options.by_cause and (
        options.output != "name" or options.sort_by == "loss"
    )
    running = ((each.job, each.pods or ()) for each in entries if shows_progress)
    live, now = logs.read(running), datetime.now(UTC)
    rows = []
    for job, _, row in entries:
        if (found := live.get(job.metadata.uid)) or job.state.lifetime.progress.as_of:
            row = replace(row, **asdict(summarize(job, now, found)))
        seconds = duration_of(job, now)
        rows.append(replace(row, duration_seconds=None if seconds is None else int(seconds)))
    return sorted(rows, key=options.order_of)


def _changes(
    before: Mapping[str, Entry], after: Mapping[str, Entry], is_wanted: Callable[[Row], bool]
) -> tuple[list[Row], list[Entry]]:
    """Those deleted and those changed. A job that leaves the wanted states is shown once more."""
    gone = (each.row for uid, each in before.items() if uid not in after)
    changed = []
    for uid, entry in after.items():
        old = before[uid].row if uid in before else None
        if entry.row != old and (is_wanted(entry.row) or (old and is_wanted(old))):
            changed.append(entry)
    return [r.as_deleted() for r in gone if is_wanted(r) or is_wanted(r.as_deleted())], changed
