"""The surroundings of a scenario: objects as JSON, a virtual clock, and simulated kubelets.

It has only what the lifecycle's rules need. Nothing validates, defaults or refuses an object, and
there is no Job controller, quota or garbage collector. Test those on the real API server.
"""

import copy
import json
import uuid
from datetime import UTC, datetime, timedelta

import msgspec

from controller.api.times import format_time
from controller.kube.resources import PODS
from localcluster import SCRIPT_ANNOTATION
from localcluster.pod_simulation import Pod, PodSimulation
from localcluster.script import Mode, Script
from tests.support.api import Api, resource_of

NODE = "simulated-0"
# Each write takes this long, so that a watch can tell which of two came first.
_WRITE_SECONDS = 0.002


def merged(base, patch):
    """Applies a JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    base = base if isinstance(base, dict) else {}
    result = base | {key: merged(base.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in result.items() if value is not None}


class VirtualCluster(Api):
    """One namespace. After each write, every actor works until none has anything left to do."""

    def __init__(self):
        self.namespace = "ns"
        self.now = datetime(2030, 1, 1, 12, tzinfo=UTC)
        # Every version of every object, oldest first. An object's last version is its deletion.
        self.versions = []
        # Each watcher gets a new version, and whether the object is gone. Actors get no argument.
        self.watchers, self.actors = [], []
        self.recorded_events = []
        self._objects = {}
        self._is_settling = False

    def monotonic(self):
        return self.now.timestamp()

    def sleep(self, seconds):
        """Lets time pass, in steps that are short beside any timer."""
        end = self.now + timedelta(seconds=seconds)
        while self.now < end:
            self.now = min(end, self.now + timedelta(seconds=0.1))
            self.settle()

    def settle(self):
        if self._is_settling:
            return
        self._is_settling = True
        try:
            for _ in range(100):
                before = len(self.versions)
                for act in self.actors:
                    act()
                if len(self.versions) == before:
                    return
            raise RuntimeError(f"the writes never end; the last was {self.versions[-1]}")
        finally:
            self._is_settling = False

    def objects(self):
        """All of them, for actors, which must not change them."""
        return list(self._objects.values())

    def get(self, resource, name):
        return copy.deepcopy(self._objects.get((resource.kind, name)))

    def list(self, resource, label_selector=""):
        wanted = dict(term.split("=") for term in label_selector.split(",") if term)
        return {
            name: copy.deepcopy(each)
            for (kind, name), each in sorted(self._objects.items())
            if kind == resource.kind
            if wanted.items() <= each["metadata"].get("labels", {}).items()
        }

    def events(self, job):
        uid = job["metadata"]["uid"]
        return [each for each in self.recorded_events if each["involvedObject"]["uid"] == uid]

    def history(self, job):
        uid, since = job["metadata"]["uid"], int(job["metadata"]["resourceVersion"])
        return [each for each in self.versions[since:] if each["metadata"]["uid"] == uid]

    def create(self, document):
        if self.refresh(document):
            raise RuntimeError(f"{document['kind']} {document['metadata']['name']} already exists")
        metadata = {
            "namespace": self.namespace,
            "uid": str(uuid.UUID(int=len(self.versions) + 1)),
            "creationTimestamp": format_time(self.now),
            "generation": 1,
        }
        status = {"phase": "Pending"} if resource_of(document) == PODS else None
        return self._write(merged(document, {"metadata": metadata, "status": status}))

    def patch(self, document, patch, subresource=None):
        return self.replace(merged(self.refresh(document), patch))

    def replace(self, document):
        old = self.refresh(document)
        if document == old:
            return old
        generation = old["metadata"]["generation"] + (document.get("spec") != old.get("spec"))
        return self._write(merged(document, {"metadata": {"generation": generation}}))

    def delete(self, document, grace_seconds=None):
        """As the API server does, it gives a grace period only to a pod that a kubelet may run."""
        old = self.refresh(document)
        if old is None:
            return
        spec, metadata = old.get("spec", {}), old["metadata"]
        if "nodeName" not in spec or old["status"]["phase"] in ("Succeeded", "Failed"):
            grace_seconds = 0
        elif grace_seconds is None:
            grace_seconds = spec.get("terminationGracePeriodSeconds", 30)
        if grace_seconds < metadata.get("deletionGracePeriodSeconds", float("inf")):
            deletion = {
                "deletionTimestamp": format_time(self.now + timedelta(seconds=grace_seconds)),
                "deletionGracePeriodSeconds": grace_seconds,
            }
            self._write(merged(old, {"metadata": deletion}))

    def _write(self, document):
        self.now += timedelta(seconds=_WRITE_SECONDS)
        version = {"metadata": {"resourceVersion": str(len(self.versions) + 1)}}
        document = json.loads(json.dumps(merged(document, version)))
        metadata = document["metadata"]
        key = document["kind"], metadata["name"]
        is_gone = metadata.get("deletionGracePeriodSeconds") == 0 and not metadata.get("finalizers")
        self.versions.append(document)
        self._objects[key] = document
        if is_gone:
            del self._objects[key]
        for see in self.watchers:
            see(document, is_gone)
        self.settle()
        return copy.deepcopy(document)


class VirtualNodes:
    """A scheduler with one node, which has no labels, and the simulated nodes' kubelet.

    The calls are those of `localcluster.simulated_nodes.SimulatedNodes`.
    """

    def __init__(self, cluster):
        self._cluster = cluster
        cluster.actors.append(self._act)

    def start(self, pod):
        self._intervene(pod, PodSimulation.start)

    def exit(self, pod, code=0, reason=None, message=None, container=None):
        self._intervene(pod, lambda it: it.exit(container, code, reason, message))

    def wait(self, pod, reason, message=None, container=None):
        self._intervene(pod, lambda it: it.wait(container, reason, message))

    def evict(self, pod, message="The node was low on resource: memory."):
        self._intervene(pod, lambda it: it.evict(message))

    def _intervene(self, name, event):
        document = self._cluster.get(PODS, name)
        assert document, f"there is no pod {name}"
        pod, simulation, _ = self._admit(document)
        assert pod.spec.node_name and not pod.has_ended, f"no kubelet runs pod {name}"
        event(simulation)
        self._report(document, simulation.result())

    def _act(self):
        for document in self._cluster.objects():
            if document["kind"] == PODS.kind:
                (self._sync if "nodeName" in document["spec"] else self._schedule)(document)

    def _schedule(self, document):
        if document["spec"].get("nodeSelector"):
            refusal = {
                "type": "PodScheduled",
                "status": "False",
                "reason": "Unschedulable",
                "message": "No node has those labels",
                "lastTransitionTime": document["metadata"]["creationTimestamp"],
            }
            self._cluster.patch(document, {"status": {"conditions": [refusal]}})
        else:
            self._cluster.patch(document, {"spec": {"nodeName": NODE}})

    def _sync(self, document):
        pod, simulation, script = self._admit(document)
        if script.mode is Mode.MANUAL and pod.status.observed_generation:
            answer = {"observedGeneration": pod.metadata.generation}
            self._cluster.patch(document, {"status": answer})
        if script.mode in (Mode.MANUAL, Mode.SILENT):
            return
        simulation.follow(script)
        if (status := simulation.result()) != pod.status:
            self._report(document, status)
        elif pod.metadata.deletion_grace_period_seconds:
            self._cluster.delete(document, grace_seconds=0)

    def _admit(self, document):
        pod = msgspec.convert(document, Pod)
        script = Script.parse(pod.metadata.annotations.get(SCRIPT_ANNOTATION, "run"))
        simulation = PodSimulation(pod, self._cluster.now)
        simulation.admit(script.mode, lambda: "10.0.0.2")
        return pod, simulation, script

    def _report(self, document, status):
        self._cluster.patch(document, {"status": msgspec.to_builtins(status)})
