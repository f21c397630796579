"""Carries out one pass's steps, and decides when a refused one is worth asking about again."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Generic, NamedTuple, TypeVar

from controller.api.cause import Block
from controller.api.times import after
from controller.diagnosis.refusals import Refusal, Severity
from controller.lifecycle.facts import Facts
from controller.lifecycle.plan import Action, Create, Steps
from controller.reconcile.child_writer import ChildWriter, FailedRequest

Item = TypeVar("Item")
Failure = TypeVar("Failure")

MIN_BATCH, MAX_BATCH = 4, 32
# One process sends no more than about this many, so more requests in flight would only wait.
_REQUESTS_PER_SECOND = 1000
# A big job then goes to the back of the queue, with its status written. Each pass costs in
# proportion to its size, so it goes on for longer while nothing else needs a pass.
SLICE_SECONDS = 1.0
LONG_SLICE_SECONDS = 5.0
FIRST_PROBE_SECONDS = 0.5
MAX_PROBE_SECONDS = 30.0
# A job that has pods is wasting their GPUs while it waits, so it asks more often.
MAX_PROBE_SECONDS_WITH_PODS = 5.0


class Outcome(NamedTuple, Generic[Failure]):
    # In the order of their items.
    failures: list[Failure]
    # True if it yielded before every item was tried.
    unfinished: bool


def width_for(latencies: Sequence[float]) -> int:
    """How many requests to keep in flight, if replies take this many seconds.

    Each needs a thread and a TLS connection, and waits in the API server in front of other jobs'
    requests. So we use many only where replies are slow, as they are behind a webhook.
    """
    return min(max(round(fmean(latencies) * _REQUESTS_PER_SECOND), MIN_BATCH), MAX_BATCH)


def slow_start(
    pool: Executor,
    items: Sequence[Item],
    attempt: Callable[[Item], Failure | None],
    *,
    must_yield: Callable[[], bool],
    must_make_way: Callable[[], bool] = lambda: False,
    prepare: Callable[[Sequence[Item]], None] = lambda _: None,
    stop_at_failure: bool = True,
) -> Outcome[Failure]:
    """What dooms one request, like a full quota, dooms them all, so this starts with 1, 2 and 4.

    The first item is always tried. After those batches each reply is followed at once by the next
    request, so that one slow reply does not leave the server idle. While `must_make_way` says so,
    only MIN_BATCH requests are in flight. `prepare` is shown later items a batch at a time, as a
    rule before they are tried.
    """
    waiting = deque(enumerate(items))
    failures: dict[int, Failure] = {}
    latencies: list[float] = []

    def has_failed() -> bool:
        return stop_at_failure and bool(failures)

    def may_go_on() -> bool:
        return bool(waiting) and not has_failed() and not must_yield()

    def send_one() -> None:
        try:
            position, item = waiting.popleft()
        except IndexError:
            return  # Another thread took the last.
        began = time.monotonic()
        if (failure := attempt(item)) is not None:
            failures[position] = failure
        latencies.append(time.monotonic() - began)
        if position and position % MAX_BATCH == 0:
            prepare(items[position + MAX_BATCH : position + 2 * MAX_BATCH])

    def send_on(makes_way: bool) -> None:
        while may_go_on() and must_make_way() == makes_way:
            send_one()

    for size in (1, 2, MIN_BATCH):
        if size == 1 or may_go_on():
            _together(pool, send_one, min(size, len(waiting)))
    # Later replies say less of the server, since they also wait behind our own requests.
    unloaded = latencies.copy()
    while may_go_on():
        makes_way = must_make_way()
        width = MIN_BATCH if makes_way else width_for(unloaded)
        _together(pool, partial(send_on, makes_way), min(width, len(waiting)))
    ordered = [failures[position] for position in sorted(failures)]
    return Outcome(ordered, unfinished=bool(waiting) and not has_failed())


def _together(pool: Executor, work: Callable[[], None], times: int) -> None:
    # The context carries the job's log fields.
    futures = [pool.submit(copy_context().run, work) for _ in range(times - 1)]
    work()
    for future in futures:
        # The pool is shared. If another job's requests fill it, this thread sends its own.
        if future.cancel():
            work()
        else:
            future.result()


@dataclass(frozen=True, slots=True)
class Result:
    refusal: Refusal | None
    # The failure behind `refusal`, if it was met in this pass.
    failure: FailedRequest | None
    unfinished: bool


class StepExecutor:
    """Lives for one pass. A refused request is not tried again within `min_pause` seconds.

    `is_awaited` tells whether a pass is needed, for this job or by another that has no worker.
    `must_make_way` tells whether another job has just been submitted.
    """

    def __init__(
        self,
        writer: ChildWriter,
        pool: Executor,
        facts: Facts,
        min_pause: float,
        is_awaited: Callable[[], bool],
        must_make_way: Callable[[], bool],
    ) -> None:
        self._writer = writer
        self._pool = pool
        self._is_awaited = is_awaited
        self._must_make_way = must_make_way
        self._slice_began = time.monotonic()
        self._job = facts.job
        self._previous = facts.refusal
        self._now = facts.now
        self._min_pause = max(min_pause, FIRST_PROBE_SECONDS)
        self._max_pause = MAX_PROBE_SECONDS_WITH_PODS if facts.pods else MAX_PROBE_SECONDS
        self._failures: list[FailedRequest] = []
        self._unfinished = False
        self._still_refused = False

    def carry_out(self, steps: Steps) -> Result:
        # One child that may not be deleted must not shield the others.
        self._run(list(steps.changes), stop_at_failure=False)
        previewed = filter(None, map(self._writer.dry_run, steps.previews))
        hopeless = [each for each in previewed if each.severity is Severity.PERMANENT]
        self._failures += hopeless
        self._slice_began = time.monotonic()
        first = [*steps.sources, *steps.prerequisites]
        if not hopeless and self._run_stage(first) and self._check(steps):
            all(self._run_stage(stage) for stage in steps.stages)

        self._unfinished |= self._writer.has_new_costs
        worst = min(self._failures, key=_urgency, default=None)
        if self._still_refused and not (worst and worst.severity is Severity.PERMANENT):
            return Result(self._previous, None, self._unfinished)
        return Result(self._refusal(worst) if worst else None, worst, self._unfinished)

    def _must_yield(self) -> bool:
        spent = time.monotonic() - self._slice_began
        return spent >= SLICE_SECONDS and (spent >= LONG_SLICE_SECONDS or self._is_awaited())

    def _check(self, steps: Steps) -> bool:
        checks, previous = steps.checks, self._previous
        if checks and self._too_soon():
            return False
        # Once refused, one request is enough to learn that nothing has changed.
        first = [check for check in checks if previous and check.name == previous.name]
        # The request that opens the first stage goes alone, so it is its own check.
        opener = steps.stages[0][0] if steps.stages and not previous else None
        spared = [check for check in checks if check is opener]
        for batch in (first, [check for check in checks if check not in (*first, *spared)]):
            if refused := list(filter(None, map(self._writer.dry_run, batch))):
                # Every role is asked, since one that must wait may hide one that can never run.
                self._failures += (*filter(None, map(self._writer.dry_run, spared)), *refused)
                return False
        return not self._writer.has_new_costs

    def _run_stage(self, stage: list[Action]) -> bool:
        position = self._position_of_refused(stage)
        if position is None:
            return self._run(stage)
        return (
            self._run(stage[:position])
            and self._probe(stage[position])
            and self._run(stage[position:])
        )

    def _position_of_refused(self, stage: list[Action]) -> int | None:
        previous = self._previous
        if previous and previous.severity is not Severity.TRANSIENT:
            for position, action in enumerate(stage):
                if action.name == previous.name and action.resource == previous.resource:
                    return position
        return None

    def _probe(self, action: Action) -> bool:
        """Never by a real create: each one that ends in a 409 is charged to the tenant's quota."""
        if self._too_soon():
            return False
        if not isinstance(action, Create):
            return True
        name_was_taken = self._previous and self._previous.reason is Block.NAME_TAKEN
        failure = (self._writer.check_name if name_was_taken else self._writer.dry_run)(action)
        if failure:
            self._failures.append(failure)
        return failure is None

    def _too_soon(self) -> bool:
        previous = self._previous
        if previous and previous.severity is not Severity.TRANSIENT:
            self._still_refused = self._now < previous.retry_at
        return self._still_refused

    def _run(self, actions: list[Action], *, stop_at_failure: bool = True) -> bool:
        failures, unfinished = slow_start(
            self._pool,
            actions,
            self._writer.perform,
            must_yield=self._must_yield,
            must_make_way=self._must_make_way,
            prepare=self._writer.prepare,
            stop_at_failure=stop_at_failure,
        )
        self._failures += failures
        self._unfinished |= unfinished and not failures
        return not failures and not unfinished

    def _refusal(self, failure: FailedRequest) -> Refusal:
        previous = self._previous
        since = previous.since if previous and previous.reason is failure.reason else self._now
        # Waiting as long again as we have so far doubles the interval each time.
        pause = max(min((self._now - since).total_seconds(), self._max_pause), self._min_pause)
        return Refusal(
            severity=failure.severity,
            reason=failure.reason,
            message=failure.message,
            resource=failure.action.resource,
            name=failure.action.name,
            generation=self._job.metadata.generation,
            since=since,
            retry_at=after(self._now, pause),
            hint=failure.hint,
        )


def _urgency(failure: FailedRequest) -> tuple[int, bool]:
    # Only one refusal is remembered, and it is a create that must not simply be sent again.
    return failure.severity.value, not isinstance(failure.action, Create)
