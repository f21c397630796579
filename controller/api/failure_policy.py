"""The rules of `trainwarden.io/failure-policy`, in the words of a Job's `podFailurePolicy`."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Any

import msgspec
import yaml

from controller.api import tenant_yaml
from controller.api.error_classes import ERROR_CLASSES
from controller.api.objects import Stored
from controller.api.schema import Fault, Integer, Json, ListOf, Object, Text, unknown_fields
from controller.api.tenant_yaml import load_plain
from controller.api.text import enumerate_within_limit, shorten

# The policy is copied into the state annotation, whose size is limited.
MAX_POLICY_LENGTH = 8192
_MAX_DEPTH = 8


class Action(StrEnum):
    FAIL_JOB = "FailJob"
    COUNT = "Count"
    IGNORE = "Ignore"
    # Only for a role's own rules: that replica is not retried, and the others go on.
    FAIL_INDEX = "FailIndex"


class Reason(StrEnum):
    OOM_KILLED = "OOMKilled"
    EVICTED = "Evicted"
    PREEMPTED = "Preempted"
    NODE_LOST = "NodeLost"
    DELETED = "Deleted"
    HUNG = "Hung"


class ExitCodes(Stored, frozen=True):
    operator: str
    values: tuple[int, ...]
    container_name: str = ""


class PodCondition(Stored, frozen=True):
    type: str
    status: str = "True"

    @property
    def is_disruption(self) -> bool:
        return (self.type, self.status) == ("DisruptionTarget", "True")


class Rule(Stored, frozen=True):
    """It matches if all of the requirements that it has are met."""

    action: Action
    on_exit_codes: ExitCodes | None = None
    on_pod_conditions: tuple[PodCondition, ...] = ()
    on_reasons: tuple[Reason, ...] = ()
    on_roles: tuple[str, ...] = ()
    on_errors: tuple[str, ...] = ()


_RULE = Object(
    fields={
        "action": Text(required=True, choices=(Action.FAIL_JOB, Action.COUNT, Action.IGNORE)),
        "onExitCodes": Object(
            fields={
                "containerName": Text(),
                "operator": Text(choices=("In", "NotIn"), default="In"),
                "values": ListOf(items=Integer(), required=True),
            }
        ),
        "onPodConditions": ListOf(
            items=Object(
                fields={
                    "type": Text(required=True, choices=("DisruptionTarget",)),
                    "status": Text(choices=("True",)),
                }
            )
        ),
        "onReasons": ListOf(items=Text(choices=tuple(Reason))),
        "onErrors": ListOf(items=Text(choices=tuple(ERROR_CLASSES))),
        "onRoles": ListOf(items=Text(required=True)),
    }
)
_RULES = ListOf(items=_RULE)


def parse_rules(text: str) -> tuple[Rule, ...]:
    """From YAML or JSON: a list of rules, alone or under the key `rules`. Raises ValueError."""
    value = _load(text)
    if isinstance(value, dict) and list(value) == ["rules"]:
        value = value["rules"]
    if value is not None and not isinstance(value, list):
        raise ValueError("must be a list of rules, alone or under the key `rules`")
    faults = list(unknown_fields(value, _RULES.openapi(), "rules"))
    rules = _RULES.read(value, "rules", faults) or []
    if faults := faults or list(_senseless(rules)):
        raise ValueError(enumerate_within_limit(faults))
    return msgspec.convert(rules, tuple[Rule, ...])


def _senseless(rules: list[Json]) -> Iterator[Fault]:
    for index, rule in enumerate(rules):
        # An empty list would be taken for no requirement, and so match everything.
        for key in (key for key, requirement in rule.items() if not requirement):
            yield Fault(f"rules[{index}].{key}", "must have at least one item")
        codes = rule.get("onExitCodes")
        if codes and codes["operator"] == "In" and 0 in codes["values"]:
            yield Fault(f"rules[{index}].onExitCodes.values", "has 0, which is no failure")
        if codes and "onPodConditions" in rule:
            yield Fault(f"rules[{index}]", "cannot have both onExitCodes and onPodConditions")


def _load(text: str) -> Any:
    if len(text) > MAX_POLICY_LENGTH:
        raise ValueError(f"has {len(text)} characters; the limit is {MAX_POLICY_LENGTH}")
    # No name or value in a rule has a space, so wherever one of these is, it is a mistake.
    for number, line in enumerate(text.split("\n"), 1):
        if found := tenant_yaml.FALSE_SPACE.search(line.partition("#")[0]):
            raise ValueError(f"line {number} {tenant_yaml.replace_it(found[0], found.end())}")
    try:
        try:
            return msgspec.json.decode(text)  # YAML would refuse JSON that is indented with tabs.
        except msgspec.DecodeError:
            return load_plain(text, _MAX_DEPTH, "rule")
    except yaml.MarkedYAMLError as error:
        if cause := tenant_yaml.cause_of(error, text, yaml.SafeLoader):
            raise ValueError(f"is not YAML or JSON: line {cause[0] + 1} {cause[1]}") from None
        number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"is not YAML or JSON: line {number}: {error.problem}") from None
    except RecursionError:
        raise ValueError("cannot be read: it is nested deeper than any rule is") from None
    except Exception as error:  # PyYAML's constructors raise whatever a tagged value leads to.
        raise ValueError(f"cannot be read: {shorten(str(error), 200)}") from None
