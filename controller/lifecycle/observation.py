"""The input of a decision: one job and all that is known about it at one moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from dataclasses import replace as evolve
from datetime import datetime
from typing import cast

from msgspec.structs import replace

from controller.api.job import ClusterObjects, Job
from controller.api.logs import Activity, LogRequest, RankReading
from controller.api.objects import BatchJob, Child, WarningEvent
from controller.api.outcome import Outcome
from controller.api.pod import Pod
from controller.api.root_cause import RootCause
from controller.api.workload import Workload
from controller.diagnosis.refusals import Refusal
from controller.kube.resources import BATCH_JOBS, PODS, Resource
from controller.logs.errors.report import LogReport
from controller.quota.demand import QuotaView

Children = Mapping[Resource, Mapping[str, Child]]


@dataclass(frozen=True, slots=True)
class Blame:
    """What the logs say of the pods that failed last."""

    cause: RootCause | None = None
    # By their UIDs, each with its rank's own exit code if that is known.
    failed: Mapping[str, int | None] = field(default_factory=dict)

    def applied_to(self, outcome: Outcome, pod: Pod) -> Outcome:
        if pod.uid not in self.failed or outcome.interrupted or not outcome.failed_exits:
            return outcome
        main = outcome.main_exit
        if main and main.failed:
            main = replace(main, rank_code=self.failed[pod.uid])
        return replace(outcome, main_exit=main, root_cause=self.cause)


@dataclass(frozen=True, slots=True)
class Observation:
    job: Job
    now: datetime
    # What the job controls, by resource and name.
    children: Children
    # The pods of its launcher Job.
    launcher_pods: Sequence[Pod] = ()
    # The last version of each pod that has gone since the state was stored.
    departed: Sequence[Pod] = ()
    # The request that the API server refused last, if it still refuses it.
    refusal: Refusal | None = None
    warning: WarningEvent | None = None
    cluster: ClusterObjects = field(default_factory=dict)
    # The optional caches that this job needs and we cannot read, each with the reason. An empty
    # reason means that the cache is still loading.
    unavailable: Mapping[Resource, str] = field(default_factory=dict)
    # None if the namespace has no quota, or if we may not read quotas.
    quota: QuotaView | None = None
    # The job's Workloads in Kueue. None if we cannot read those.
    workloads: Sequence[Workload] | None = None
    # The logs that have been read, with None for one that could not be. None if we may read none.
    logs: Mapping[LogRequest, LogReport | None] | None = None
    keeps_logs: bool = False
    waiting_for_logs_since: datetime | None = None
    # None until the job's output is being followed.
    activity: Activity | None = None
    may_add_agent: bool = False
    # None until the job's ranks are being followed.
    ranks: RankReading | None = None
    # By name, what health checkers say of the nodes that they find fault with.
    unhealthy_nodes: Mapping[str, str] = field(default_factory=dict)
    # The lifecycle fills these two in from `logs`. The first has the UIDs of the pods that exited
    # with 0 after a crash.
    hidden_failures: frozenset[str] = frozenset()
    blame: Blame = field(default_factory=Blame)
    # The lifecycle fills this in too: by name and as they really are, the pods that restart in
    # place and have not ended. `pods` then shows only what their present attempt has done.
    gated: Mapping[str, Pod] = field(default_factory=dict)

    def owned(self, resource: Resource) -> Mapping[str, Child]:
        return self.children.get(resource, {})

    @property
    def pods(self) -> Mapping[str, Pod]:
        """The pods that the job controls directly."""
        return cast(Mapping[str, Pod], self.owned(PODS))

    @property
    def all_pods(self) -> list[Pod]:
        return [*self.launcher_pods, *self.pods.values()]

    def with_pods(self, pods: Mapping[str, Pod]) -> "Observation":
        return evolve(self, children={**self.children, PODS: pods})

    def with_node_health(self, outcome: Outcome) -> Outcome:
        trouble = None if outcome.succeeded else self.unhealthy_nodes.get(outcome.blamed_node)
        return replace(outcome, node_trouble=trouble) if trouble else outcome

    def holds_room(self, pod: Pod) -> bool:
        """True if it still has its node and its share of a quota."""
        return not pod.ended or (pod.name in self.gated and self.gated[pod.name].uid == pod.uid)

    @property
    def launcher(self) -> BatchJob | None:
        return cast(BatchJob | None, next(iter(self.owned(BATCH_JOBS).values()), None))
