"""Replica types: what a kind allows in each, and what one job asks of each."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, StrEnum, auto

from controller.api.failure_policy import Rule
from controller.api.limits import MAX_REPLICAS
from controller.api.quantities import count_gpus
from controller.api.schema import Json


class RestartPolicy(StrEnum):
    ALWAYS = "Always"
    ON_FAILURE = "OnFailure"
    NEVER = "Never"
    EXIT_CODE = "ExitCode"


class Duty(Enum):
    """What a role's pods are for, which decides what their end means."""

    # Runs to completion. Its result counts towards the job's, and its retries to backoffLimit.
    TASK = auto()
    # Serves a launcher, like an sshd. It has no result.
    SERVER = auto()
    # A task whose pods a batch Job creates for us.
    LAUNCHER = auto()


@dataclass(frozen=True, slots=True)
class RoleRule:
    """What a kind allows in one of its replica types."""

    name: str
    restart_policy: RestartPolicy = RestartPolicy.NEVER
    duty: Duty = Duty.TASK
    required: bool = False
    default_replicas: int = 1
    min_replicas: int = 0
    max_replicas: int = MAX_REPLICAS
    # True if pod names end in an index.
    numbered: bool = True
    # True if it has work of its own, which may be unfinished when the job succeeds.
    works_alone: bool = False
    # True if it starts the ranks that run in other pods, and has their output.
    launches: bool = False
    # True if it runs before or after the training, as a download or an export does.
    auxiliary: bool = False
    # Where several roles are copies of one template, the name that users know them all by.
    group: str = ""


@dataclass(frozen=True, slots=True)
class Dependency:
    """A role that another starts after: once all its pods are Ready, or have succeeded."""

    role: str
    on_success: bool = False


@dataclass(frozen=True, slots=True)
class RoleLimits:
    """What one role may use up before it fails, in an API where each has limits of its own."""

    # It allows a replacement under any restartPolicy, as in a batch Job.
    backoff_limit: int
    active_deadline_seconds: int | None = None
    # They are tried after those of the job's annotation.
    rules: tuple[Rule, ...] = ()


@dataclass(frozen=True, slots=True)
class Role:
    """One replica type of one job."""

    rule: RoleRule
    # Where it stands in the job, as the user spelt it.
    path: str
    replicas: int
    restart_policy: RestartPolicy
    template: Json
    # False if `replicas` is a stand-in for a value that is at fault.
    replicas_valid: bool = True
    # A role whose success it waits for comes before it in the job.
    after: tuple[Dependency, ...] = ()
    # True if another role waits for its success. Its result then outlasts every restart.
    prepares: bool = False
    limits: RoleLimits | None = None

    @property
    def name(self) -> str:
        return self.rule.name

    @property
    def group(self) -> str:
        return self.rule.group or self.rule.name

    @property
    def gpus(self) -> int:
        """Those of one pod."""
        containers = self.template.get("spec", {}).get("containers", ())
        return sum(count_gpus(each.get("resources", {})) for each in containers)


def stages(roles: Mapping[str, Role]) -> list[list[Role]]:
    """The roles that run at the same time, in the order in which they get their turn."""
    numbers: dict[str, int] = {}
    for name, role in roles.items():
        earlier = (numbers.get(each.role, 0) + each.on_success for each in role.after)
        numbers[name] = max(earlier, default=0)
    turns = sorted(set(numbers.values()))
    return [[role for name, role in roles.items() if numbers[name] == turn] for turn in turns]
