"""Publishes a TrainJob's progress in `status.trainerStatus`, for a job that asks for it."""

from datetime import datetime
from typing import Any

from msgspec.structs import replace

from controller.api.progress import Progress
from controller.api.status import Phase, converted
from controller.api.times import after, format_time, parse_time
from controller.lifecycle.facts import Facts
from controller.lifecycle.plan import Plan
from controller.logs.progress.follower import Followed
from controller.logs.progress.merging import merged
from controller.logs.progress.reading import LogProgress

# Between two writes that only update it. A poll comes a little less often, and wakes the job.
MIN_INTERVAL_SECONDS = 10
_TIME, _PERCENT, _REMAINING = "lastUpdatedTime", "progressPercentage", "estimatedRemainingSeconds"
_MAX_METRICS, _INT32_MAX = 256, 2**31 - 1


def is_wanted(facts: Facts) -> bool:
    """False once a write has shown that the cluster's CRD prunes the field."""
    job = facts.job
    is_pruned = facts.has_written_trainer_status and job.status.trainer_status is None
    return job.kind.conventions.has_trainer_status and job.recovery.trainer_status and not is_pruned


def follow(facts: Facts, plan: Plan, followed: Followed | None) -> None:
    job, progress = facts.job, plan.state.lifetime.progress
    shown = job.status.trainer_status or {}
    has_news = progress != job.state.lifetime.progress
    if not is_wanted(facts) or (job.status.finished and not (has_news and shown)):
        return
    live = followed.latest if followed else None
    old = {key: value for key, value in shown.items() if key != _TIME}
    new = {key: value for key, value in old.items() if key != _REMAINING}
    if followed and live:
        new |= _fields(merged(progress, followed.seen), live, shown, facts.now)
    elif has_news:
        new |= _fields(progress, LogProgress(step=progress.step), shown, facts.now)
    elif plan.is_training:
        new = old  # We have only just begun to follow it.
    if plan.status.holds(Phase.SUCCEEDED):
        new |= {_PERCENT: 100, _REMAINING: 0}
    elif plan.status.holds(Phase.BLOCKED):
        new.pop(_REMAINING, None)
    last = parse_time(converted(shown.get(_TIME), str))
    is_soon = last is not None and last <= facts.now < after(last, MIN_INTERVAL_SECONDS)
    if _gist(new) != _gist(old) and not (is_soon and plan.is_training):
        plan.status = replace(plan.status, trainer_status=new | {_TIME: format_time(facts.now)})


def _fields(
    progress: Progress, live: LogProgress, shown: dict[str, Any], now: datetime
) -> dict[str, Any]:
    """The names of our metrics are those that transformers sends to Trainer."""
    total, sdk = progress.total_steps, live.sdk
    entries = converted(shown.get("metrics"), list[dict[str, str]]) or ()
    metrics = {each.get("name", ""): each.get("value", "") for each in entries}
    ours = {"current_step": live.step, "total_steps": total, "loss": progress.loss or None}
    metrics |= sdk.metrics if sdk else {}
    metrics |= {name: str(value) for name, value in ours.items() if value is not None}
    percent, remaining = (sdk.percent, sdk.remaining) if sdk else (None, None)
    if total and live.step is not None:
        # The estimate that transformers sends is too low after a resume.
        percent, remaining = 100 * live.step // total, live.remaining(total, now)
    fields = {
        # A script also reports 100% when it is stopped early, and may yet fail after its last step.
        _PERCENT: None if percent is None else min(percent, 99),
        _REMAINING: None if remaining is None else min(round(remaining), _INT32_MAX),
        "metrics": [{"name": k, "value": v} for k, v in metrics.items()][-_MAX_METRICS:] or None,
    }
    return {key: value for key, value in fields.items() if value is not None}


def _gist(fields: dict[str, Any]) -> dict[str, Any]:
    """An estimate that only counts down is no news."""
    return fields | {_REMAINING: _REMAINING in fields}
