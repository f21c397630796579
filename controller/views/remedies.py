"""What would have kept more of a job's time, worked out by replaying its own restarts."""

from collections.abc import Callable, Iterator, Sequence
from math import floor, log, log10, sqrt
from typing import NamedTuple

from controller.api import labels
from controller.api.cause import Block, Disruption
from controller.api.commands import main_container
from controller.api.history import REQUESTED, RunState
from controller.api.job import Job
from controller.api.progress import Stretch
from controller.api.recovery import AUTO, for_recovery, read_recovery
from controller.api.text import count
from controller.lifecycle.goodput import Measure, Setback, Timeline

# A pod that is evicted has only its grace period in which to save.
_EVICTIONS = (Disruption.DRAINED, Disruption.PREEMPTED)
_DEFAULT_GRACE_SECONDS = 30
# Where we do not know how long a save takes, we work out the interval for this.
_USUAL_SAVE_SECONDS = 30
# Saves that take this share of the training are worth a remark.
_COSTLY_SAVING = 0.1


class Remedy(NamedTuple):
    # In the unit of the measure.
    amount: float
    # Makes the sentence, from the amount in words.
    worded: Callable[[str], str]


def remedies_for(job: Job, timeline: Timeline, measure: Measure, least: float) -> list[Remedy]:
    """Those that would have kept more than `least`, the largest first."""
    replay = _Replay(job, timeline, measure)
    found = (*replay.with_recovery(), *replay.with_more_saves(), *replay.with_fewer_saves())
    return sorted((each for each in found if each.amount > least), key=lambda each: -each.amount)


class _Replay:
    def __init__(self, job: Job, timeline: Timeline, measure: Measure) -> None:
        self._job = job
        self._stretches = timeline.stretches
        self._setbacks = list(timeline.setbacks())
        self._rates = {each: timeline.rate_during(each, measure) for each in self._stretches}
        progress = job.state.lifetime.progress
        saves = (progress.checkpoint, *(each.resumed_from for each in progress.stretches))
        # Zero if it is not known.
        self._save_seconds = max((each.seconds for each in saves if each), default=0)
        self._resumes = any(each.resumed_from for each in progress.stretches)

    def with_recovery(self) -> Iterator[Remedy]:
        """A save before each planned stop keeps all steps up to it."""
        planned = [each for each in self._setbacks if self._allows_a_save(each)]
        if not (planned and _would_start_to_save(self._job)):
            return
        amount = sum(
            self._cost(each.stretch, each.stretch.last_step - each.back_to, saves=-1)
            for each in planned
        )
        where = "" if self._resumes else ", with its output folder on a volume"
        yield Remedy(
            amount,
            lambda kept: (
                f"For a script that uses transformers' Trainer or Lightning{where}, "
                f"`{labels.RECOVERY}: {AUTO}` would have saved before "
                f"{count(len(planned), 'stop')} and kept {self._about(kept)}."
            ),
        )

    def with_more_saves(self) -> Iterator[Remedy]:
        seconds = sum(map(_step_time, self._stretches))
        if not (self._setbacks and seconds):
            return
        # Young's interval, which balances the saves against the steps that a restart discards.
        between_restarts = seconds / len(self._setbacks)
        interval = sqrt(2 * (self._save_seconds or _USUAL_SAVE_SECONDS) * between_restarts)
        every = _round_number(interval * sum(each.steps for each in self._stretches) / seconds)
        amount = sum(self._cost(each, 0, saves=-each.steps / every) for each in self._stretches)
        for stretch, back_to, _ in self._setbacks:
            amount += self._cost(stretch, max(stretch.last_step // every * every - back_to, 0))
        how = "" if self._resumes else ", and resuming from there,"
        often = "step" if every == 1 else f"{every:,} steps"
        yield Remedy(
            amount, lambda kept: f"Saving every {often}{how} would have kept {self._about(kept)}."
        )

    def with_fewer_saves(self) -> Iterator[Remedy]:
        """Only for a job that was never restarted, since fewer saves make a restart cost more."""
        progress = self._job.state.lifetime.progress
        if len(progress.stretches) != 1 or not self._stretches:
            return
        [stretch] = self._stretches
        saving = min(stretch.saving_seconds, stretch.seconds)
        is_several = 0 < 2 * self._save_seconds <= saving
        if is_several and saving >= _COSTLY_SAVING * stretch.seconds:
            yield Remedy(
                saving / 2 * self._rates[stretch],
                lambda kept: (
                    f"Saves took {saving / stretch.seconds:.0%} of the training. Saving half "
                    f"as often would have kept about {kept}."
                ),
            )

    def _cost(self, stretch: Stretch, steps: float, *, saves: float = 0) -> float:
        """What that many steps and saves take of the measure, at the stretch's own pace."""
        seconds = steps * _step_time(stretch) / stretch.steps + saves * self._save_seconds
        return seconds * self._rates[stretch]

    def _about(self, amount: str) -> str:
        return f"about {amount}" + ("" if self._save_seconds else ", less the time of the saves")

    def _allows_a_save(self, setback: Setback) -> bool:
        if (stop := setback.stop) is None:
            return False
        if stop.reason in _EVICTIONS and stop.state is RunState.RESTARTING:
            return self._save_seconds < _grace_seconds(self._job)
        is_by_kueue = stop.state is RunState.QUEUED and stop.reason not in tuple(Block)
        return is_by_kueue or stop.state is RunState.SUSPENDED or stop.reason == REQUESTED


def _would_start_to_save(job: Job) -> bool:
    """True if the switch is all that the job lacks to save before a stop, and to resume."""
    if job.faults or job.recovery.handling.saves_before_stop:
        return False
    defaults = for_recovery(job.state.lifetime.defaults, {})
    annotations = job.metadata.annotations | {labels.RECOVERY: AUTO}
    handling = read_recovery(annotations, defaults, []).handling
    roles = (role for role in job.roles.values() if role.replicas and not role.rule.auxiliary)
    # The agent is put in front of the command, so it needs one.
    have_commands = all(main_container(job, role).get("command") for role in roles)
    return have_commands and handling.agent and handling.saves_before_stop and handling.resumes


def _grace_seconds(job: Job) -> float:
    specs = (role.template.get("spec", {}) for role in job.roles.values())
    given = (spec.get("terminationGracePeriodSeconds") for spec in specs)
    seconds = (each if isinstance(each, int) else _DEFAULT_GRACE_SECONDS for each in given)
    return min(seconds, default=_DEFAULT_GRACE_SECONDS)


def _round_number(number: float) -> int:
    """The nearest of 1, 2, 5, 10, 20 and so on."""
    number = max(number, 1)
    power: int = 10 ** floor(log10(number))
    choices: Sequence[int] = (power, 2 * power, 5 * power, 10 * power)
    return min(choices, key=lambda each: abs(log(each / number)))


def _step_time(stretch: Stretch) -> float:
    return max(stretch.seconds - stretch.saving_seconds, 0)
