"""The JobSet that one TrainJob would be. It is a private copy, which the merge modifies."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import msgspec

from controller.api.schema import Json
from controller.kinds.trainjob.names import ANCESTOR, CONTAINER_BY_ANCESTOR, NODE, TRAINER
from controller.kinds.trainjob.runtime import Runtime


@dataclass(slots=True)
class ReplicatedJob:
    path: str
    fields: Json
    # The pods in each of its Jobs.
    size: int = 1
    # True if its pods only serve an MPI launcher, or if they are that launcher.
    serves: bool = False
    launches: bool = False

    @property
    def name(self) -> str:
        return str(self.fields["name"])

    @property
    def replicas(self) -> int:
        """The number of its Jobs."""
        return 1 if self.ancestor else int(self.fields["replicas"])

    @property
    def ancestor(self) -> str:
        found = self.fields["template"]["metadata"].get("labels", {}).get(ANCESTOR)
        return found if found in CONTAINER_BY_ANCESTOR else ""

    @property
    def job_spec(self) -> Json:
        spec: Json = self.fields["template"]["spec"]
        return spec

    @property
    def pod_spec(self) -> Json:
        spec: Json = self.job_spec["template"]["spec"]
        return spec

    @property
    def containers(self) -> list[Json]:
        """Init containers too."""
        return [*self.pod_spec["containers"], *self.pod_spec.get("initContainers", ())]

    @property
    def main(self) -> Json:
        """The container whose exit is the pod's result."""
        wanted = CONTAINER_BY_ANCESTOR.get(self.ancestor, NODE)
        regular: list[Json] = self.pod_spec["containers"]
        return next((each for each in regular if each["name"] == wanted), regular[0])

    def mounts(self, volume: str) -> bool:
        mounts = (mount for each in self.containers for mount in each.get("volumeMounts", ()))
        return any(mount.get("name") == volume for mount in mounts)

    def container(self, name: str) -> Json | None:
        return next((each for each in self.containers if each["name"] == name), None)


@dataclass(slots=True)
class JobSet:
    name: str
    runtime: Runtime
    ml_policy: Json
    pod_group_policy: Json
    metadata: Json
    spec: Json
    jobs: dict[str, ReplicatedJob]
    # With an MPI policy, the text of the hostfile.
    hostfile: str = ""

    @classmethod
    def of(cls, runtime: Runtime, job_name: str) -> Self:
        """The runtime has no fault in any single field."""
        whole = msgspec.json.decode(runtime.spec)
        metadata, spec = whole["template"]["metadata"], whole["template"]["spec"]
        jobs = (
            ReplicatedJob(f"{runtime.path}.template.spec.replicatedJobs[{index}]", fields)
            for index, fields in enumerate(spec["replicatedJobs"])
        )
        policies = whole.get("mlPolicy", {}), whole["podGroupPolicy"]
        return cls(job_name, runtime, *policies, metadata, spec, {job.name: job for job in jobs})

    @property
    def path(self) -> str:
        return f"{self.runtime.path}.template.spec"

    @property
    def trainer(self) -> ReplicatedJob | None:
        return next((job for job in self.jobs.values() if job.ancestor == TRAINER), None)

    @property
    def subdomain(self) -> str:
        """The name of its Service. Empty if it has none."""
        network = self.spec["network"]
        return (network.get("subdomain") or self.name) if network["enableDNSHostnames"] else ""

    @property
    def claims(self) -> dict[str, tuple[Json, bool]]:
        """By the name of its volume, each claim's template, and whether it outlives the job."""
        return {
            claim["metadata"]["name"]: (claim, policy["retentionPolicy"]["whenDeleted"] == "Retain")
            for policy in self.spec["volumeClaimPolicies"]
            for claim in policy["templates"]
        }

    @property
    def starts_in_order(self) -> bool:
        return bool(self.spec["startupPolicy"].get("startupPolicyOrder") == "InOrder")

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
    """One without a name has been reported as a fault."""
    return [each for each in entries if "name" in each]


def overlay_resources(container: Json, resources: Json) -> None:
    merged = container.get("resources", {})
    for side in ("requests", "limits"):
        if side in resources:
            merged[side] = {**merged.get(side, {}), **resources[side]}
    if "claims" in resources:
        merged["claims"] = resources["claims"]
    if merged:
        container["resources"] = merged
