"""The JobSet that one TrainJob would be. It is a private copy, which the merge modifies."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from controller.api.devices import Devices
from controller.api.quantities import parse_quantity
from controller.api.schema import Json
from controller.kinds.trainjob.names import ANCESTOR, CONTAINER_BY_ANCESTOR, LAUNCHER, NODE, TRAINER
from controller.kinds.trainjob.runtime import Runtime


class Origin(NamedTuple):
    """A part of the TrainJob, and the part of the JobSet that it was merged into."""

    path: str
    given: Json
    target_path: str
    target: Json


class ReplicatedJob:
    def __init__(self, path: str, fields: Json) -> None:
        self.path = path
        self.fields = fields
        self.name: str = fields["name"]
        self.job_spec: Json = fields["template"]["spec"]
        self.pod_spec: Json = self.job_spec["template"]["spec"]
        self.pod_path = f"{path}.template.spec.template.spec"
        self.label = fields["template"]["metadata"].get("labels", {}).get(ANCESTOR)
        # The part of the TrainJob that applies to it. Empty if none does.
        self.ancestor: str = self.label if self.label in CONTAINER_BY_ANCESTOR else ""
        # The pods in each of its Jobs.
        self.size = 1
        # True if its pods only serve an MPI launcher, or if they are that launcher.
        self.serves = False
        self.launches = False

    @property
    def replicas(self) -> int:
        """The number of its Jobs."""
        return int(self.fields["replicas"]) if self.ancestor in ("", TRAINER) else 1

    @property
    def pods(self) -> int:
        """In all of its Jobs."""
        return self.replicas * self.size

    @property
    def backoff_limit(self) -> int | None:
        """As in a batch Job, a limit per index takes the place of the default."""
        default = None if "backoffLimitPerIndex" in self.job_spec else 6
        limit: int | None = self.job_spec.get("backoffLimit", default)
        return limit

    @property
    def success_rules(self) -> list[Json]:
        rules: list[Json] = self.job_spec["successPolicy"]["rules"]
        return rules

    @property
    def containers(self) -> list[Json]:
        """The regular containers, and then the init containers."""
        return [*self.pod_spec["containers"], *self.pod_spec.get("initContainers", ())]

    @property
    def main(self) -> Json:
        """The container whose exit is the pod's result."""
        wanted = CONTAINER_BY_ANCESTOR.get(self.ancestor, NODE)
        regular: list[Json] = self.pod_spec["containers"]
        return next((each for each in regular if each["name"] == wanted), regular[0])

    @property
    def main_path(self) -> str:
        return f"{self.pod_path}.containers[{self.pod_spec['containers'].index(self.main)}]"

    def mounts(self, volume: str) -> bool:
        mounts = (mount for each in self.containers for mount in each.get("volumeMounts", ()))
        return any(mount.get("name") == volume for mount in mounts)

    def container(self, name: str) -> Json | None:
        return next((each for each in self.containers if each["name"] == name), None)


class JobSet:
    """The runtime that it is made from must have no fault in any single field."""

    def __init__(self, runtime: Runtime, name: str) -> None:
        whole = msgspec.json.decode(runtime.spec)
        self.name = name
        self.runtime = runtime
        self.whole: Json = whole
        self.path = f"{runtime.path}.template.spec"
        self.ml_policy: Json = whole.get("mlPolicy", {})
        self.pod_group_policy: Json = whole["podGroupPolicy"]
        self.metadata: Json = whole["template"]["metadata"]
        self.spec: Json = whole["template"]["spec"]
        self.jobs: dict[str, ReplicatedJob] = {
            fields["name"]: ReplicatedJob(f"{self.path}.replicatedJobs[{index}]", fields)
            for index, fields in enumerate(self.spec["replicatedJobs"])
        }
        # Beside a launcher that takes the job's command, MPI's workers must keep their sshd.
        if [job.ancestor for job in self.mpi_jobs] == [TRAINER, TRAINER]:
            self.jobs[NODE].ancestor = ""
        self.starts_in_order = self.spec["startupPolicy"].get("startupPolicyOrder") == "InOrder"
        # The name of its Service. Empty if it has none.
        network = self.spec["network"]
        self.subdomain = (network.get("subdomain") or name) if network["enableDNSHostnames"] else ""
        # With an MPI policy, the text of the hostfile.
        self.hostfile = ""
        self.devices = Devices()
        # What the TrainJob has changed, in the order of the merge.
        self.origins: list[Origin] = []

    def with_ancestor(self, ancestor: str) -> list[ReplicatedJob]:
        return [job for job in self.jobs.values() if job.ancestor == ancestor]

    @property
    def has_framework(self) -> bool:
        """True if its mlPolicy makes the nodes ranks of one program."""
        return bool(self.ml_policy.keys() - {"numNodes"})

    @property
    def mpi_jobs(self) -> list[ReplicatedJob]:
        """The launcher and the workers, which the MPI policy finds by name and not by label."""
        names = (LAUNCHER, NODE) if "mpi" in self.ml_policy else ()
        return [job for job in self.jobs.values() if job.name in names]

    @property
    def nodes(self) -> list[ReplicatedJob]:
        """Those that train, and so get the resources that the TrainJob gives for each node."""
        others = [job for job in self.with_ancestor(TRAINER) if job not in self.mpi_jobs]
        workers = [job for job in self.mpi_jobs if job.name == NODE]
        only_launches = workers and not self.ml_policy["mpi"]["runLauncherAsNode"]
        return others + (workers if only_launches else self.mpi_jobs)

    @property
    def trainer(self) -> ReplicatedJob | None:
        return next(iter(self.with_ancestor(TRAINER)), None)

    @property
    def total_pods(self) -> int:
        return sum(job.pods for job in self.jobs.values())

    @property
    def claims(self) -> dict[str, tuple[Json, bool]]:
        """By the name of its volume, each claim's template, and whether it outlives the job."""
        return {
            claim["metadata"]["name"]: (claim, policy["retentionPolicy"]["whenDeleted"] == "Retain")
            for policy in self.spec["volumeClaimPolicies"]
            for claim in policy["templates"]
        }

    @property
    def coordinator(self) -> str:
        """Its address. Empty if there is none."""
        given = self.spec.get("coordinator")
        keys = ("replicatedJob", "jobIndex", "podIndex")
        return self.address(*(given[key] for key in keys)) if given else ""

    def address(self, job_name: str, job_index: int = 0, pod_index: int = 0) -> str:
        return f"{self.name}-{job_name}-{job_index}-{pod_index}.{self.subdomain}".removesuffix(".")


def set_by(key: str, parent: Json, field: str, entries: list[Json]) -> None:
    """Replaces each entry of the list that has the same `key`, where it stands, or appends it."""
    old, new = parent.get(field, []), {entry[key]: entry for entry in entries}
    names = [str(each.get(key)) for each in old]
    replaced = [new.get(name, each) for name, each in zip(names, old, strict=True)]
    known = set(names)
    if merged := replaced + [entry for name, entry in new.items() if name not in known]:
        parent[field] = merged


def named(entries: Iterable[Json]) -> list[Json]:
    """Leaves out the entries without a name, which have already been reported as faults."""
    return [each for each in entries if "name" in each]


def overlay_resources(container: Json, resources: Json) -> None:
    merged = container.get("resources", {})
    for side in ("requests", "limits"):
        if side in resources:
            merged[side] = {**merged.get(side, {}), **resources[side]}
    # Where only one side is given, an older amount on the other must not get the pod refused.
    for side, other in (("requests", "limits"), ("limits", "requests")):
        for name, amount in resources.get(side, {}).items():
            is_older = name in merged.get(other, ()) and name not in resources.get(other, ())
            if is_older and not _fit(name, merged["requests"][name], merged["limits"][name]):
                merged[other] = merged[other] | {name: amount}
    if "claims" in resources:
        merged["claims"] = resources["claims"]
    if merged:
        container["resources"] = merged


def _fit(name: str, request: str, limit: str) -> bool:
    """Kubernetes overcommits neither devices nor huge pages."""
    wanted, allowed = parse_quantity(request), parse_quantity(limit)
    return wanted == allowed if "/" in name or name.startswith("hugepages-") else wanted <= allowed
