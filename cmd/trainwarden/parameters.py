"""Types of command-line values. Each refuses a bad value in one line, before anything starts."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

import click

from controller.api.recovery import parse_default
from controller.api.schema import DNS_LABEL, DNS_SUBDOMAIN, Fault, Quantity
from controller.api.status import Phase
from controller.api.times import after, parse_duration
from controller.kinds import KINDS, TRAINJOB

SCHEMES = tuple(dict.fromkeys((*(kind.resource.kind.lower() for kind in KINDS), TRAINJOB)))


class Parsed(click.ParamType[Any]):
    """A type made of a function that raises ValueError."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _name(pattern: str, of_what: str, text: str) -> str:
    if text and not re.fullmatch(pattern, text):
        raise ValueError(f"{text!r} is not the name of {of_what}")
    return text


def _domain(text: str) -> str:
    domain = text.strip(".")
    if domain and not re.fullmatch(rf"{DNS_LABEL}(\.{DNS_LABEL})*", domain):
        raise ValueError(f"{text!r} is not a domain such as cluster.local")
    return domain


def _bind_address(text: str) -> object:
    from controller.runtime.http_server import parse_bind_address  # Late: it loads Tornado.

    return parse_bind_address(text)


def _resources(text: str) -> dict[str, str]:
    resources: dict[str, str] = {}
    for pair in filter(None, text.split(",")):
        name, _, amount = pair.partition("=")
        faults: list[Fault] = []
        resources[name.strip()] = Quantity().read(amount, name, faults)
        if faults or not name.strip():
            raise ValueError(
                f"{pair!r} is not a resource and a quantity, as in cpu=50m,memory=10Mi"
            )
    return resources


def _signals(text: str) -> tuple[tuple[str, str], ...]:
    pairs = [tuple(map(str.strip, each.partition("="))) for each in text.split(",")]
    if not all(key and equals for key, equals, _ in pairs):
        raise ValueError(f"{text!r} is not a list such as KernelDeadlock=True,gpu-health=bad")
    return tuple((key, value) for key, _, value in pairs)


def _accelerators(text: str) -> tuple[str, ...]:
    names = tuple(filter(None, map(str.strip, text.split(","))))
    for name in names:
        domain, slash, rest = name.partition("/")
        if not DNS_SUBDOMAIN.fullmatch(domain) or (slash and not re.fullmatch(r"[\w.-]+", rest)):
            raise ValueError(
                f"{name!r} is neither a resource such as example.com/chip nor a DeviceClass"
            )
    return names


def _scheduler(text: str) -> str:
    return "volcano" if text.lower() == "volcano" else text


def _one_of(text: str, choices: Sequence[str]) -> str:
    for choice in choices:
        if choice.lower() == text.strip().lower():
            return choice
    raise ValueError(f"{text!r} is not one of {', '.join(choices)}")


def _states(text: str) -> list[str]:
    states = (*map(str, Phase), "Unseen", "ManagedElsewhere", "Deleted")
    return [_one_of(word, states) for word in text.split(",")]


def _goal(text: str) -> str:
    """kubectl's `condition=` may come first."""
    return _one_of(text.removeprefix("condition="), ("Ended", "Running"))


def _age(text: str) -> float:
    """A duration that may begin with days, as in 30d or 1d12h."""
    days = re.fullmatch(r"([0-9]{1,5})d(.*)", text)
    try:
        return (
            int(days[1]) * 86400 + parse_duration(days[2] or "0") if days else parse_duration(text)
        )
    except ValueError:
        raise ValueError(f"{text!r} is not a duration such as 12h or 30d") from None


def _since(text: str) -> datetime:
    """A duration before now, or a date or time, which is local unless it has a zone."""
    try:
        if re.match(r"[0-9]{4}-", text):
            return datetime.fromisoformat(text).astimezone(UTC)
        return after(datetime.now(UTC), -_age(text))
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r} is neither a duration such as 7d nor a date such as 2027-01-31"
        ) from None


def default_of(annotation: str, name: str) -> click.ParamType[Any]:
    """Text that would be valid as that annotation."""

    def check(text: str) -> str:
        parse_default(annotation, text)
        return text

    return Parsed(name, check)


ACCELERATORS = Parsed("name,...", _accelerators)
AGE = Parsed("duration", _age)
BIND_ADDRESS = Parsed("address", _bind_address)
DOMAIN = Parsed("domain", _domain)
DURATION = Parsed("duration", parse_duration)
GOAL = Parsed("Ended|Running", _goal)
NAMESPACE = Parsed("namespace", partial(_name, DNS_LABEL, "a namespace"))
OBJECT_NAME = Parsed("name", partial(_name, DNS_SUBDOMAIN.pattern, "a Kubernetes object"))
RESOURCES = Parsed("resources", _resources)
SCHEDULER = Parsed("name", _scheduler)
SIGNALS = Parsed("key=value,...", _signals)
SINCE = Parsed("duration|date", _since)
STATES = Parsed("state,...", _states)
