"""What the rules of one kind decide, and from which the TrainJob and its runtime are built."""

from dataclasses import dataclass, field

from controller.api.roles import Role
from controller.api.schema import Json

# The name of every main container, and of the replicated job that is not a launcher.
NODE = "node"
LAUNCHER = "launcher"


@dataclass(frozen=True)
class ReplicatedJob:
    name: str
    # The replica types whose pods it replaces. The first gives it its template.
    roles: list[Role]
    template: Json
    # The name that the container `node` had.
    old_container: str
    # The replicated job that must be Ready before this one starts.
    waits_for: str = ""

    @property
    def pods(self) -> int:
        return sum(role.replicas for role in self.roles)


@dataclass(frozen=True)
class Layout:
    framework: str
    ml_policy: Json
    replicated_jobs: list[ReplicatedJob]
    # The replicated job to which `spec.trainer` applies, and whose success is the TrainJob's.
    lead: ReplicatedJob
    trainer: Json = field(default_factory=dict)
