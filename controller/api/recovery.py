"""How a job recovers: as its annotations ask, or else its Namespace or the controller's flags."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from math import ceil
from typing import Any, cast

from controller.api import labels
from controller.api.failure_policy import Rule, parse_rules
from controller.api.objects import Stored
from controller.api.pace import UNPACED_SECONDS
from controller.api.saves import MAX_SAVE_SECONDS
from controller.api.schema import Fault, Json, did_you_mean
from controller.api.text import shorten
from controller.api.times import parse_duration

MAX_PATTERN_LENGTH = 1000
_MAX_MEMORY_BYTES = 256 * 1024
AUTO, OFF = "auto", "off"
_SAVE_SIGNALS = ("USR1", "USR2", "TERM", "INT", "HUP")
# A script that has saved may train on, and is then waited for in vain. Slurm allows as long.
_SIGNAL_SECONDS = 60.0
_INT32_MAX = 2**31 - 1


@lru_cache(maxsize=64)
def compile_pattern(text: str) -> re.Pattern[str]:
    """Raises ValueError. The result has the methods of Python's own patterns."""
    # Most controllers never need it, and it takes memory.
    import re2  # type: ignore[import-untyped]

    if len(text) > MAX_PATTERN_LENGTH:
        raise ValueError(f"has {len(text)} characters; the limit is {MAX_PATTERN_LENGTH}")
    options = re2.Options()
    options.log_errors, options.max_mem = False, _MAX_MEMORY_BYTES
    try:
        return cast(re.Pattern[str], re2.compile(text, options))
    except re2.error as error:
        problem = error.args[0].decode(errors="replace")
        raise ValueError(f"is not a regular expression in RE2's syntax: {problem}") from None


class Scope(StrEnum):
    POD = "pod"
    JOB = "job"


class RecoveryPolicy(Stored, frozen=True):
    """What is done about a failure. It shapes the pods, so it is stored for as long as they are."""

    scope: Scope = Scope.POD
    rules: tuple[Rule, ...] = ()
    agent: bool = False
    in_place: bool = False
    avoids_nodes: bool = False
    # What the agent does about checkpoints. With a signal, such as "USR1", the script saves itself.
    saves_before_stop: bool = False
    save_signal: str = ""
    saves_periodically: bool = False
    resumes: bool = False
    # True if a failure's cause decides whether it is retried, and not the restartPolicy alone.
    retries_by_cause: bool = False

    @property
    def managed(self) -> bool:
        """True if we do every restart, since the kubelet would do one before we could judge it."""
        judges = bool(self.rules) or self.avoids_nodes or self.retries_by_cause
        return self.scope is Scope.JOB or judges

    @property
    def keeps_pods(self) -> bool:
        """True if a restart of the whole job restarts only the processes of its healthy pods."""
        return self.in_place and self.agent and self.scope is Scope.JOB


@dataclass(frozen=True, slots=True)
class Recovery:
    """Durations are in seconds, and None is off."""

    handling: RecoveryPolicy
    start_timeout: float | None = None
    force_delete_after: float | None = None
    sidecar_grace: float | None = None
    # True if restart-scope is set to pod, so that no running rank is restarted for another's sake.
    restarts_alone: bool = False
    # True if an exit 0 counts at once, whatever its log and its peers show.
    trust_exit_zero: bool = False
    hang_timeout: float | None = None
    # True if that holds only until the pace of the job's steps is known, which then sets it.
    hang_timeout_is_auto: bool = False
    # Empty means that every line of output is progress.
    progress_pattern: str = ""
    # True if the agent was asked for by name, and does not only come with another setting.
    needs_agent: bool = False
    # The longest that a stop waits for a save.
    save_timeout: float | None = None
    # True if a TrainJob's status is to show its progress.
    trainer_status: bool = False
    # The annotations, with their values, that the job has only through `recovery: auto`.
    implied: tuple[tuple[str, str], ...] = ()


NO_RECOVERY = Recovery(RecoveryPolicy())


def _one_of(text: str, *choices: str) -> str:
    if text not in choices:
        allowed = f"{', '.join(choices[:-1])} or {choices[-1]}"
        raise ValueError(f"must be {allowed}, not {shorten(text, 60)!r}")
    return text


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError(f"must be true or false, not {shorten(text, 60)!r}")
    return text.lower() == "true"


def _duration(text: str) -> float | None:
    return None if text == OFF else parse_duration(text)


def _timeout(text: str) -> float | None:
    # No job starts in no time, and in flags zero is the usual word for off.
    return _duration(text) or None


def _hang_timeout(text: str) -> float | str | None:
    try:
        return AUTO if text == AUTO else _timeout(text)
    except ValueError as error:
        raise ValueError(f"{error}, nor {AUTO} or {OFF}") from None


def _pattern(text: str) -> str:
    if text in ("", OFF):
        return ""
    compile_pattern(text)
    return text


def _save_timeout(text: str) -> float | None:
    if ((seconds := _timeout(text)) or 0) > MAX_SAVE_SECONDS:
        raise ValueError("must be at most 1h")
    return seconds


def _signal(text: str) -> str:
    name = text.upper().removeprefix("SIG")
    if name in _SAVE_SIGNALS:
        return name
    _one_of(text, *_SAVE_SIGNALS, OFF)
    return ""


_PARSERS: Mapping[str, Callable[[str], Any]] = {
    labels.RECOVERY: lambda text: _one_of(text, AUTO, OFF) == AUTO,
    labels.RESTART_SCOPE: lambda text: Scope(_one_of(text, *Scope)),
    labels.FAILURE_POLICY: lambda text: () if text == OFF else parse_rules(text),
    labels.START_TIMEOUT: _timeout,
    labels.FORCE_DELETE_AFTER: _duration,
    labels.SIDECAR_GRACE: _duration,
    labels.TRUST_EXIT_ZERO: _boolean,
    labels.HANG_TIMEOUT: _hang_timeout,
    labels.PROGRESS_PATTERN: _pattern,
    labels.AGENT: _boolean,
    labels.RESTART_IN_PLACE: _boolean,
    labels.AVOID_BAD_NODES: _boolean,
    labels.SAVE_BEFORE_STOP: _save_timeout,
    labels.SAVE_SIGNAL: _signal,
    labels.SAVE_PERIODICALLY: _boolean,
    labels.RESUME: _boolean,
    labels.TRAINER_STATUS: _boolean,
}
# What `recovery: auto` stands for, where no finer annotation says otherwise.
_UNDER_AUTO = {
    labels.AGENT: "true",
    labels.RESTART_SCOPE: Scope.JOB.value,
    labels.RESTART_IN_PLACE: "true",
    labels.HANG_TIMEOUT: AUTO,
    labels.AVOID_BAD_NODES: "true",
    labels.SAVE_BEFORE_STOP: "5m",
    labels.SAVE_PERIODICALLY: "true",
    labels.RESUME: "true",
}
# Each of these turns the agent on. Without it, for one, a silence is seldom proof of a hang.
WITH_AGENT = (
    labels.HANG_TIMEOUT,
    labels.SAVE_BEFORE_STOP,
    labels.SAVE_PERIODICALLY,
    labels.RESUME,
)
SETTINGS = tuple(_PARSERS)


@lru_cache(maxsize=256)
def parse_setting(key: str, text: str) -> Any:
    """Raises ValueError."""
    return _PARSERS[key](text.strip() if key != labels.FAILURE_POLICY else text.rstrip())


def read_recovery(
    annotations: Mapping[str, str],
    defaults: Mapping[str, str],
    faults: list[Fault],
    *,
    outlives_losses: bool = False,
) -> Recovery:
    """A setting that is at fault is off: its default might do what the job tried to forbid.

    `outlives_losses` is true for a job that is built to train on while one replica restarts.
    """
    values = {}
    for key, text in {**defaults, **annotations}.items():
        if not key.startswith(labels.OUR_PREFIX) or key in labels.OUR_RECORDS:
            continue
        try:
            if field := labels.RUN_POLICY_FIELDS.get(key):
                raise ValueError(f"is for a Namespace; in a job, set the field {field}")
            if key not in _PARSERS:
                names = (each.removeprefix(labels.OUR_PREFIX) for each in _PARSERS)
                hint = did_you_mean(key.removeprefix(labels.OUR_PREFIX), names)
                raise ValueError(f"is not an annotation of trainwarden{hint}")
            values[key] = parse_setting(key, text)
        except ValueError as error:
            faults.append(Fault(f"metadata.annotations[{key}]", str(error)))
    if not values:
        return NO_RECOVERY
    if values.get(labels.SAVE_SIGNAL):
        values.setdefault(labels.SAVE_BEFORE_STOP, _SIGNAL_SECONDS)
    implied = _implied_by_auto(values, outlives_losses) if values.get(labels.RECOVERY) else {}
    needs_agent = values.get(labels.AGENT, False)
    values |= {key: parse_setting(key, text) for key, text in implied.items()}
    hang_timeout = values.get(labels.HANG_TIMEOUT)
    return Recovery(
        RecoveryPolicy(
            values.get(labels.RESTART_SCOPE, Scope.POD),
            values.get(labels.FAILURE_POLICY, ()),
            agent=values.get(labels.AGENT, any(map(values.get, WITH_AGENT))),
            in_place=values.get(labels.RESTART_IN_PLACE, False),
            avoids_nodes=values.get(labels.AVOID_BAD_NODES, False),
            saves_before_stop=bool(values.get(labels.SAVE_BEFORE_STOP)),
            save_signal=values.get(labels.SAVE_SIGNAL, ""),
            saves_periodically=values.get(labels.SAVE_PERIODICALLY, False),
            resumes=values.get(labels.RESUME, False),
            retries_by_cause=values.get(labels.RECOVERY, False),
        ),
        start_timeout=values.get(labels.START_TIMEOUT),
        force_delete_after=values.get(labels.FORCE_DELETE_AFTER),
        sidecar_grace=values.get(labels.SIDECAR_GRACE),
        restarts_alone=values.get(labels.RESTART_SCOPE) is Scope.POD,
        trust_exit_zero=values.get(labels.TRUST_EXIT_ZERO, False),
        hang_timeout=UNPACED_SECONDS if hang_timeout == AUTO else hang_timeout,
        hang_timeout_is_auto=hang_timeout == AUTO,
        progress_pattern=values.get(labels.PROGRESS_PATTERN, ""),
        needs_agent=needs_agent,
        save_timeout=values.get(labels.SAVE_BEFORE_STOP),
        trainer_status=values.get(labels.TRAINER_STATUS, False),
        implied=tuple(implied.items()),
    )


def _implied_by_auto(given: Mapping[str, Any], outlives_losses: bool) -> dict[str, str]:
    """Leaves out the settings that are given, and those that the given ones rule out."""
    left_out = set(given)
    if given.get(labels.AGENT) is False:
        left_out |= {*WITH_AGENT, labels.RESTART_IN_PLACE}
    if given.get(labels.RESTART_SCOPE, Scope.POD if outlives_losses else Scope.JOB) is Scope.POD:
        left_out |= {labels.RESTART_SCOPE, labels.RESTART_IN_PLACE}
    return {key: text for key, text in _UNDER_AUTO.items() if key not in left_out}


class Source(StrEnum):
    NAMESPACE = "namespace"
    FLAG = "flag"


class Default(Stored, frozen=True):
    value: str
    source: Source


# By annotation.
Defaults = dict[str, Default]


def _seconds(text: str) -> int:
    if (seconds := ceil(parse_duration(text))) > _INT32_MAX:
        raise ValueError(f"must be at most {_INT32_MAX} seconds")
    return seconds


def _retries(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise ValueError(f"must be a whole number, not {shorten(text, 60)!r}")
    return int(text)


_POLICY_PARSERS: Mapping[str, Callable[[str], Any]] = {
    labels.TTL_AFTER_FINISHED: _seconds,
    # No job runs in no time, and in flags zero is the usual word for off.
    labels.ACTIVE_DEADLINE: lambda text: _seconds(text) or None,
    labels.BACKOFF_LIMIT: _retries,
    labels.CLEAN_POD_POLICY: lambda text: _one_of(text, "None", "Running", "All"),
}


def parse_default(key: str, text: str) -> Any:
    """None if it is off. Raises ValueError."""
    if key in SETTINGS:
        return parse_setting(key, text)
    if key not in _POLICY_PARSERS:
        names = (each.removeprefix(labels.OUR_PREFIX) for each in (*SETTINGS, *_POLICY_PARSERS))
        hint = did_you_mean(key.removeprefix(labels.OUR_PREFIX), names)
        raise ValueError(f"is not an annotation of trainwarden{hint}")
    return None if text.strip() == OFF else _POLICY_PARSERS[key](text.strip())


def offered(
    flags: Mapping[str, str], annotations: Mapping[str, str], faults: list[Fault]
) -> Defaults:
    """A Namespace's annotation that is at fault is off: the flag might do what it forbids."""
    found = {key: Default(text, Source.FLAG) for key, text in flags.items()}
    for key, text in annotations.items():
        if key.startswith(labels.OUR_PREFIX):
            try:
                parse_default(key, text)
                found[key] = Default(text, Source.NAMESPACE)
            except ValueError as error:
                found.pop(key, None)
                faults.append(Fault(key, str(error)))
    return found


def for_recovery(stored: Defaults | None, flags: Mapping[str, str]) -> dict[str, str]:
    """Until the controller has stored a job's defaults, its flags are the best guess."""
    if stored is None:
        return dict(flags)
    return {key: stored[key].value for key in values_of(stored) if key in SETTINGS}


def for_run_policy(stored: Defaults | None) -> Json:
    values, fields = values_of(stored or {}), labels.RUN_POLICY_FIELDS
    return {fields[k]: value for k, value in values.items() if k in fields and value is not None}


def values_of(defaults: Defaults) -> dict[str, Any]:
    """Leaves out what a later release, or an edit, has made unreadable."""
    values = {}
    for key, default in defaults.items():
        with suppress(ValueError):
            values[key] = parse_default(key, default.value)
    return values
