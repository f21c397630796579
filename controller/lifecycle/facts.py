"""The input of a decision: one job and all that is known about it at one moment.

The lifecycle never edits it. What a rule makes of a pod is in `snapshot.py`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import cast

from controller.api.cluster import Removal, Workload
from controller.api.job import ClusterObjects, Job
from controller.api.logs import Activity, LogRequest, RankFindings
from controller.api.objects import BatchJob, Child, WarningEvent
from controller.api.pod import Pod
from controller.diagnosis.refusals import Refusal
from controller.kube.resources import BATCH_JOBS, PODS, Resource
from controller.logs.errors.report import LogReport
from controller.logs.progress.follower import Followed
from controller.logs.progress.reading import ProgressRead
from controller.quota.allocation import QuotaView

Children = Mapping[Resource, Mapping[str, Child]]


@dataclass(frozen=True, slots=True)
class Facts:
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
    ranks: RankFindings | None = None
    # What the polls of its runs have shown of their steps and is not stored, the latest run last.
    followed: Sequence[Followed] = ()
    progress_reads: Sequence[ProgressRead] = ()
    has_written_trainer_status: bool = False
    # By name, what health checkers say of the nodes that they find fault with.
    unhealthy_nodes: Mapping[str, str] = field(default_factory=dict)
    # By name, the nodes that are about to be removed or repaired. None until nodes are listed.
    node_removals: Mapping[str, Removal] | None = None

    def owned(self, resource: Resource) -> Mapping[str, Child]:
        return self.children.get(resource, {})

    @property
    def pods(self) -> Mapping[str, Pod]:
        """The pods that the job controls directly."""
        return cast(Mapping[str, Pod], self.owned(PODS))

    @property
    def all_pods(self) -> list[Pod]:
        return [*self.launcher_pods, *self.pods.values()]

    @property
    def launcher(self) -> BatchJob | None:
        return cast(BatchJob | None, next(iter(self.owned(BATCH_JOBS).values()), None))
