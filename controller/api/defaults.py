"""The settings that a Namespace or a flag gives to the jobs that lack their own."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import StrEnum
from math import ceil
from typing import Any

from controller.api import labels
from controller.api.durations import parse_duration
from controller.api.recovery import OFF, SETTINGS, parse_setting
from controller.api.schema import Fault, Json
from controller.api.spelling import did_you_mean
from controller.api.stored import Stored
from controller.api.text import shorten

_INT32_MAX = 2**31 - 1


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


def _clean_pod_policy(text: str) -> str:
    if text not in ("None", "Running", "All"):
        raise ValueError(f"must be None, Running or All, not {shorten(text, 60)!r}")
    return text


_POLICY_PARSERS: Mapping[str, Callable[[str], Any]] = {
    labels.TTL_AFTER_FINISHED: _seconds,
    # No job runs in no time, and in flags zero is the usual word for off.
    labels.ACTIVE_DEADLINE: lambda text: _seconds(text) or None,
    labels.BACKOFF_LIMIT: _retries,
    labels.CLEAN_POD_POLICY: _clean_pod_policy,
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
