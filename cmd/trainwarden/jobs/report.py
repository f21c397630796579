"""Prints an explanation."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

import click

from controller.api.history import RunState
from controller.api.status import Phase
from controller.api.text import count, shorten
from controller.api.times import format_duration
from controller.views.job_view import UNKNOWN, JobView, Log, OtherRun, Span
from controller.views.replicas import Replicas
from controller.views.summary import DELETED
from controller.views.usage import Idle
from trainwarden.jobs import progress
from trainwarden.jobs.goodput import time_in_words
from trainwarden.terminal import (
    COLOURS,
    age,
    clock,
    echo_json,
    heading,
    paragraph,
    safe,
    screen_width,
    styled,
    table,
)

_INDENT = "  "
_BAR_WIDTH = 72
_MAX_CELL, _MAX_LOG_WIDTH = 160, 500
_MAX_LOG_LINES, _MAX_IDLE_JOBS, _MAX_RUNS = 30, 5, 5
SOURCES = {
    "job": "the job",
    "namespace": "the Namespace",
    "flag": "the controller's flag",
    "recovery": "recovery: auto",
}
_MARKS = {
    RunState.SUSPENDED: "_",
    RunState.QUEUED: ".",
    RunState.STARTING: "-",
    RunState.RUNNING: "#",
    RunState.STALLED: "!",
    RunState.RESTARTING: "~",
    UNKNOWN: "?",
}


def print_explanation(story: JobView, *, as_json: bool) -> None:
    if as_json:
        echo_json(story)
    else:
        click.echo("\n".join(_lines(story, datetime.now(UTC))))


def _lines(story: JobView, now: datetime) -> Iterator[str]:
    yield _title(story, now)
    if story.no_controller:
        stale = f"No controller is at work, so this may be out of date: {story.no_controller}."
        yield from (styled(line, "red") for line in paragraph(stale))
    yield from paragraph(story.message)
    yield from _section("Next", paragraph(story.next_step))
    if story.idle_jobs:
        yield from _section("GPUs that do nothing", _idle(story.idle_jobs, now))
    if not story.message_has_first_failure:
        yield from _section("First failure", paragraph(story.first_failure))
    if story.log:
        whose = f"Last lines of {story.log.pod}, container {story.log.container}"
        is_error = story.log.kept or story.log.of_error
        yield from _section("Log of the latest error" if is_error else whose, _log(story.log))
    yield from _section("Stacks at the stall", _stacks(story.stacks))
    yield from _section("Slow rank", paragraph(story.slow_rank))
    yield from _section("Warnings", (line for each in story.warnings for line in paragraph(each)))
    yield from _section("Progress", progress.explanation(story.progress, story.training, now))
    yield from _section("Replicas", _table([_cells(each, now) for each in story.replicas]))
    yield from _section("Timeline", _timeline(story, now))
    rows = [(s.name, f"from {SOURCES[s.source]}", s.value) for s in story.settings]
    yield from _section("Settings", _table(rows))
    yield from _section("Other runs of this name", _runs(story.other_runs, now))
    if story.unknown:
        basis = "This is worked out from its pods, events and logs, as far as you may read them."
        more = f"Only trainwarden's controller could know {'; '.join(story.unknown)}."
        yield from _section(f"Run by {story.operator}", paragraph(f"{basis} {more}"))


def _title(story: JobView, now: datetime) -> str:
    state = styled(story.state, COLOURS.get(story.state), bold=True)
    when = "{} ago" if story.state in (Phase.SUCCEEDED, Phase.FAILED, DELETED) else "for {}"
    notes = (
        story.since and when.format(age(story.since, now)),
        story.restarts and count(story.restarts, "restart"),
        story.deleted and story.state != DELETED and "now deleted",
    )
    reason = f" ({story.reason})" if story.reason else ""
    rest = "".join(f", {note}" for note in notes if note)
    subject = safe(f"{story.kind} {story.namespace}/{story.run_name}:")
    fits = len(f"{subject} {story.state}{reason}{rest}") <= (screen_width() or 10**6)
    return subject + (" " if fits else "\n") + state + safe(reason + rest)


def _section(title: str, lines: Iterable[str]) -> list[str]:
    body = list(lines)
    return [*heading(title), *body] if body else []


def _timeline(story: JobView, now: datetime) -> Iterator[str]:
    rows = [[clock(m.time, now), m.what, m.detail] for m in story.timeline]
    if rows and story.reason and story.timeline[-1].reason == story.reason:
        rows[-1][2] = story.reason  # The message above has the rest.
    yield from _table(rows)
    if len(story.spans) > 1:
        width = min((screen_width() or 10**6) - len(_INDENT), _BAR_WIDTH)
        yield from ("", _INDENT + _bar(story.spans, width))
        yield from paragraph(_legend(story.spans))
    for text in time_in_words(story.gpu_time, story.goodput):
        yield from paragraph(text)


def _idle(jobs: Sequence[Idle], now: datetime) -> Iterator[str]:
    rows = [
        (f"{e.namespace}/{e.name}", f"{count(e.gpus, 'GPU')} for {age(e.since, now)}", e.why)
        for e in jobs[:_MAX_IDLE_JOBS]
    ]
    yield from _table(rows)
    if len(jobs) > len(rows):
        yield f"{_INDENT}({len(jobs) - len(rows)} more jobs, which -o json has)"


def _runs(runs: Sequence[OtherRun], now: datetime) -> Iterator[str]:
    if (more := len(runs) - _MAX_RUNS) > 0:
        yield f"{_INDENT}({more} earlier, which -o json has)"
    rows = [
        (each.name, f"created {age(each.created, now)} ago", each.state, each.headline)
        for each in runs[-_MAX_RUNS:]
    ]
    yield from _table(rows)


def _cells(replicas: Replicas, now: datetime) -> tuple[str, ...]:
    restarts = count(replicas.restarts, "restart") if replicas.restarts else ""
    at = replicas.last_output_at
    output = f"{age(at, now)} ago: {replicas.last_output}" if at else ""
    notes = ", ".join(filter(None, (restarts, output)))
    return replicas.names, replicas.status, replicas.node, notes


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    return table([[shorten(safe(cell), _MAX_CELL) for cell in row] for row in rows], len(_INDENT))


def _stacks(lines: Sequence[str]) -> Iterator[str]:
    yield from (f"{_INDENT}{safe(line)}".rstrip() for line in lines[:_MAX_LOG_LINES])
    if (more := len(lines) - _MAX_LOG_LINES) > 0:
        yield f"{_INDENT}({more} more lines, which -o json has)"


def _log(log: Log) -> list[str]:
    if not log.lines:
        return paragraph(f"It cannot be read: {log.error}" if log.error else "It is empty.")
    lines = log.lines
    if len(lines) > _MAX_LOG_LINES:
        left_out = f"({len(lines) - _MAX_LOG_LINES} more lines above, which -o json has)"
        lines = (left_out, *lines[-_MAX_LOG_LINES:])
    cut = (line[:_MAX_LOG_WIDTH] + "..." * (len(line) > _MAX_LOG_WIDTH) for line in lines)
    return [f"{_INDENT}| {safe(line)}".rstrip() for line in cut]


def _bar(spans: Sequence[Span], width: int) -> str:
    """Every span gets at least one cell, so that a short restart in a long run shows."""
    total, spare = sum(each.seconds for each in spans) or 1, max(width - len(spans), 0)
    cells, elapsed, used = [], 0.0, 0
    for span in spans:
        elapsed += span.seconds
        extra = round(spare * elapsed / total) - used
        used += extra
        cells.append(styled(_MARKS[span.state] * (1 + extra), COLOURS.get(span.state)))
    return "".join(cells)


def _legend(spans: Sequence[Span]) -> str:
    totals: Counter[str] = Counter()
    for span in spans:
        totals[span.state] += round(span.seconds * 1000)
    return "  ".join(
        f"{mark} {state.lower()} {format_duration(totals[state] / 1000 + 0.5)}"
        for state, mark in _MARKS.items()
        if state in totals
    )
