"""Moments and durations as Kubernetes writes them, and how pure code asks what time it is."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

import msgspec

from controller.api.text import shorten

# A stored time must have a zone, or comparing it would raise.
AwareTime = Annotated[datetime, msgspec.Meta(tz=True)]

NEVER = datetime.max.replace(tzinfo=UTC)
LONG_AGO = datetime.min.replace(tzinfo=UTC)
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,9})?|\.[0-9]{1,9}"
_PART = rf"({_NUMBER})(ms|s|m|h)"
_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def after(start: datetime, seconds: float) -> datetime:
    try:
        return start + timedelta(seconds=seconds)
    except OverflowError:
        return NEVER if seconds > 0 else LONG_AGO


def format_time(moment: datetime) -> str:
    """RFC 3339 in UTC and whole seconds."""
    # A stored time can be edited to one that UTC cannot express.
    moment = min(max(moment, LONG_AGO), NEVER)
    return moment.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def parse_time(text: str | None) -> datetime | None:
    """None for anything that is not a time with a zone."""
    try:
        moment = datetime.fromisoformat((text or "").upper())
        return moment.astimezone(UTC) if moment.tzinfo else None
    except (ValueError, OverflowError):
        return None


class Timer:
    """Compares moments with now, and keeps the earliest one that is still to come.

    Asking is what schedules the wake-up, so no rule can depend on time and forget its timer.
    """

    def __init__(self, now: datetime) -> None:
        self.now = now
        self.wake_at: datetime | None = None

    def passed(self, start: datetime, seconds: float = 0) -> bool:
        moment = after(start, seconds)
        if moment <= self.now:
            return True
        if self.wake_at is None or moment < self.wake_at:
            self.wake_at = moment
        return False


class ImpatientTimer(Timer):
    """Treats every wait that has begun as over, and schedules no wake-up."""

    def passed(self, start: datetime, seconds: float = 0) -> bool:
        return start <= self.now


def parse_duration(text: str) -> float:
    """In seconds, which is also what a bare number means. Raises ValueError."""
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not re.fullmatch(f"(?:{_PART}){{1,4}}", text):
        raise ValueError(f"{shorten(text, 60)!r} is not a duration such as 30s, 2m or 1h30m")
    return sum(float(number) * _SECONDS_IN[unit] for number, unit in re.findall(_PART, text))


def format_duration(seconds: float) -> str:
    """Rounded down to two units, as in 45s, 12m3s or 2h5m."""
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}h{minute}m" if hours else f"{minute}m{second}s" if minute else f"{second}s"
