"""Reads the progress of running jobs with the user's own rights, and prints it."""

import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from http import HTTPStatus
from itertools import pairwise

from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.progress import Checkpoint, LossCurve
from controller.api.text import count
from controller.api.times import format_duration
from controller.kube.client import Client, Query
from controller.kube.errors import ApiError, KubeError
from controller.kube.resources import PODS
from controller.logs.progress.reading import LogProgress
from controller.views.progress import (
    ProgressSummary,
    Start,
    Training,
    has_unstored_progress,
    read_running,
)
from trainwarden.terminal import age, clock, paragraph, screen_width, table

MAX_JOBS, SECONDS = 500, 3.0
_PARALLEL, _KEPT_SECONDS = 16, 5
_PLOT_WIDTH, _PLOT_HEIGHT = 60, 6


class LiveLogs:
    """It gives up silently: once its time is up, and in a namespace that has refused it."""

    def __init__(self, client: Client, seconds: float = SECONDS) -> None:
        self._client = client
        self._deadline = time.monotonic() + seconds
        self._forbidden: set[str] = set()

    def fetch(self, pod: Pod, query: Query) -> bytes | None:
        namespace, left = pod.metadata.namespace, self._deadline - time.monotonic()
        if left <= 0 or namespace in self._forbidden:
            return None
        path = PODS.path(namespace, pod.name, "log")
        try:
            return self._client.request("GET", path, query=query, timeout=left, throttled=False)
        except KubeError as error:
            if isinstance(error, ApiError) and error.code == HTTPStatus.FORBIDDEN:
                self._forbidden.add(namespace)
            return None

    def read_all(
        self, jobs: Iterable[tuple[Job, Sequence[Pod]]], *, in_depth: bool = False
    ) -> dict[str, LogProgress | None]:
        """By the job's UID."""
        readable = (each for each in jobs if each[1] and has_unstored_progress(each[0]))
        chosen = sorted(readable, key=lambda each: each[0].status.finished)[:MAX_JOBS]
        with ThreadPoolExecutor(_PARALLEL) as pool:
            found = pool.map(
                lambda each: read_running(each[0], each[1], self.fetch, in_depth=in_depth), chosen
            )
            return {job.metadata.uid: live for (job, _), live in zip(chosen, found, strict=True)}


class RunningJobs:
    """For a watch, which asks at each change of a pod. What it has read is reused for a while."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._found: dict[str, LogProgress | None] = {}
        self._expires_at = 0.0

    def read(self, jobs: Iterable[tuple[Job, Sequence[Pod]]]) -> dict[str, LogProgress | None]:
        """By the job's UID."""
        if time.monotonic() >= self._expires_at:
            self._found, self._expires_at = {}, time.monotonic() + _KEPT_SECONDS
        running = {
            job.metadata.uid: (job, pods) for job, pods in jobs if has_unstored_progress(job)
        }
        unread = (each for uid, each in running.items() if uid not in self._found)
        self._found |= LiveLogs(self._client).read_all(unread)
        return {uid: self._found.get(uid) for uid in running}


def cells_of(progress: ProgressSummary | None) -> dict[str, str]:
    """For a table. A cell is empty if its figure is unknown, and in parentheses if it is old."""
    if progress is None:
        return dict.fromkeys(("STEP", "LOSS", "LEFT"), "")
    total = f"/{progress.total_steps}" if progress.total_steps else ""
    step = "" if progress.step is None else f"{progress.step}{total}"
    left = progress.remaining_seconds
    return {
        "STEP": step if progress.current or not step else f"({step})",
        "LOSS": _loss(progress),
        "LEFT": "" if left is None else format_duration(left),
    }


def explanation(
    progress: ProgressSummary | None, training: Training | None, now: datetime
) -> Iterator[str]:
    if progress:
        yield from paragraph(_headline(progress, now))
    if training is None:
        return
    if len(training.losses) > 2:
        yield from ("", *(f"  {line}" for line in plot(training.losses)), "")
    if training.checkpoint:
        yield from paragraph(f"Last checkpoint: {_checkpoint(training.checkpoint)}")
    starts = training.starts
    if len(starts) > 1 or any(each.first_step for each in starts):
        if training.omitted_starts:
            yield f"  ({count(training.omitted_starts, 'earlier start')} left out)"
        is_numbered = len({each.attempt for each in starts}) > 1
        rows = [
            (clock(each.time, now), *[f"attempt {each.attempt}"] * is_numbered, _start(each))
            for each in starts
        ]
        yield from table(rows, 2)


def _loss(progress: ProgressSummary) -> str:
    if progress.loss is None:
        return (progress.non_finite_loss or "").replace("nan", "NaN")
    return f"{progress.loss:.4g}"


def _headline(progress: ProgressSummary, now: datetime) -> str:
    step, total = progress.step, progress.total_steps
    rate, left = progress.steps_per_second, progress.remaining_seconds
    parts = (
        step is not None
        and f"step {step}" + (f" of {total} ({100 * step // total}%)" if total else ""),
        _loss(progress) and f"loss {_loss(progress)}",
        rate and (f"{rate:.3g} steps/s" if rate >= 1 else f"{1 / rate:.3g} s/step"),
        left is not None and f"{format_duration(left)} left",
        not progress.current and f"as last seen {age(progress.as_of, now)} ago",
    )
    text = ", ".join(each for each in parts if isinstance(each, str) and each)
    return text[0].upper() + text[1:]


def _checkpoint(checkpoint: Checkpoint) -> str:
    seconds = f"in {checkpoint.seconds:.3g} s" if checkpoint.seconds else ""
    how = " ".join(filter(None, ("by the agent" * checkpoint.by_agent, seconds)))
    return ", ".join(
        filter(None, (f"step {checkpoint.step}", checkpoint.path, how and f"saved {how}"))
    )


def _start(start: Start) -> str:
    if start.first_step is None:
        return f"reached step {start.last_step}"
    path = start.resumed_from.path if start.resumed_from else ""
    began = f"resumed at step {start.first_step}" if start.first_step else "began at step 0"
    lost = f", {count(start.repeated_steps, 'step')} back" * bool(start.repeated_steps)
    return f"{began}{lost}, and reached {start.last_step}" + f" (from {path})" * bool(path)


def plot(losses: LossCurve) -> Iterator[str]:
    """The loss over the steps. Known points are stars, and dots join them."""
    steps, values = [step for step, _ in losses], [loss for _, loss in losses]
    first, last, low, high = min(steps), max(steps), min(values), max(values)
    labels = {0: f"{high:.4g}", _PLOT_HEIGHT - 1: f"{low:.4g}"}
    margin = max(map(len, labels.values()))
    width = max(min(_PLOT_WIDTH, (screen_width() or 10**6) - margin - 4), 10)
    grid = [[" "] * width for _ in range(_PLOT_HEIGHT)]
    # The halves keep the difference of any two floats finite.
    span = high / 2 - low / 2 or 1
    points = sorted(
        ((width - 1) * (step - first) // max(last - first, 1), (high / 2 - loss / 2) / span)
        for step, loss in losses
    )
    for (left, before), (right, after) in pairwise(points):
        for column in range(left + 1, right):
            depth = before + (after - before) * (column - left) / (right - left)
            grid[round(depth * (_PLOT_HEIGHT - 1))][column] = "."
    for column, depth in points:
        grid[round(depth * (_PLOT_HEIGHT - 1))][column] = "*"
    for number, row in enumerate(grid):
        yield f"{labels.get(number, ''):>{margin}} |{''.join(row)}".rstrip()
    start = f"step {first}"
    yield f"{'':{margin}}  {start} {last:>{max(width - len(start) - 1, 1)}}"
