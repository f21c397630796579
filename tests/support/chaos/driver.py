"""Disrupts, suspends and scales jobs as they finish, each by a script.

No pod of these jobs exits unless its script says so. The script therefore knows the true order of
events, and whether the job has had a whole run, however little the controller saw.

A script is a generator that takes a `Job`. It yields a condition to wait for, or nothing to pause.
"""

import random
import threading
import time
import traceback
from contextlib import suppress

from controller.kube.errors import ApiError, KubeError
from controller.kube.resources import PODS
from localcluster import SCRIPT_ANNOTATION, ClusterError
from tests.support.kinds import replica_specs
from tests.support.lifecycle import edit_role, name_of, set_policy
from tests.support.waiting import eventually


class Job:
    """What a script sees and does. A call on a pod is for that UID, never for its replacement."""

    def __init__(self, cluster, api, witness, case):
        self.name = name_of(case.document)
        # What the script last waited for, to explain a job that never ends.
        self.awaited = "its cue"
        self._nodes, self._api, self._witness = cluster.nodes, api, witness
        self._finished = []
        self._document, self._lead = case.document, case.lead.lower()
        self._sizes = {key: spec["replicas"] for key, spec in replica_specs(case.document).items()}

    @property
    def pods(self):
        return self._witness.pods(self.name)

    @property
    def ended(self):
        return self.name in self._witness.endings

    def leads(self, pods):
        """Those whose exit 0 completes the job."""
        return [pod for pod in pods if pod.role == self._lead]

    def peer(self, pods):
        """The last replica of the last role, which is never the first of the leads."""
        return [pod for pod in pods if pod.role == list(self._sizes)[-1].lower()][-1]

    def counted(self, what):
        statuses = self._witness.status(self.name).get("replicaStatuses", {})
        return sum(each.get(what, 0) for each in statuses.values())

    def holds(self, condition):
        conditions = self._witness.status(self.name).get("conditions", ())
        return any((each["type"], each["status"]) == (condition, "True") for each in conditions)

    def whole(self, without=()):
        """Its pods, if every replica runs and none of them is in `without`."""
        pods = self.pods
        running = [pod for pod in pods if pod.runs]
        old = {pod.metadata.uid for pod in without} & {pod.metadata.uid for pod in running}
        return running if len(running) == sum(self._sizes.values()) and not old else None

    def started(self):
        """Like `whole`, but only once the controller has seen them run too."""
        pods = self.whole()
        return pods if pods and self.counted("active") == len(pods) else None

    def in_attempt(self, number):
        """Like `whole`, but only once every pod runs that attempt."""
        pods = self.whole() or ()
        return all(pod.attempt == number and pod.runs_its_attempt for pod in pods) and pods

    def now(self, pod):
        """The latest version of that pod, or None if it is gone."""
        return next((each for each in self.pods if each.metadata.uid == pod.metadata.uid), None)

    def until(self, what, condition, *, may_end=False):
        """Waits for a truthy value and returns it. With `may_end`, an ending returns None."""
        self.awaited = what
        while not (value := condition()):
            if self.ended:
                assert may_end, f"it ended before {what}: {self._witness.status(self.name)}"
                return None
            yield lambda: condition() or self.ended
        return value

    def suspend(self, value):
        _insist(lambda: set_policy(self._api, self._document, suspend=value))

    def scale_peers(self, change):
        role = list(self._sizes)[-1]
        self._sizes[role] += change
        _insist(lambda: edit_role(self._api, self._document, role, {"replicas": self._sizes[role]}))

    def play(self, script):
        """The script, and then its ending: the pods that it finished last must not run again."""
        yield from script(self)
        rerun = yield from self.until("its end", lambda: self.whole(self._finished), may_end=True)
        assert not rerun, f"it ran again after a whole run: {self._witness.status(self.name)}"

    def finish(self, pods):
        self._finished = pods or self._finished
        for pod in pods:
            self.set_script(pod, "exit 0 after 0")

    def set_script(self, pod, script):
        metadata = {"uid": pod.metadata.uid, "annotations": {SCRIPT_ANNOTATION: script}}
        self._on_pod(pod, self._api.client.merge_patch, {"metadata": metadata})

    def crash(self, pod):
        """Unlike a call to its node, this is safe to repeat. It lasts until the next script."""
        self.set_script(pod, "exit 1 after 0")

    def delete(self, pod):
        self._on_pod(pod, self._api.client.delete, uid=pod.metadata.uid)

    def drain(self, pod):
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.metadata.name},
            "deleteOptions": {"preconditions": {"uid": pod.metadata.uid}},
        }
        path = PODS.path(self._api.namespace, pod.metadata.name, "eviction")
        self._on_pod(pod, lambda *_: self._api.client.request("POST", path, body=eviction))

    def evict(self, pod):
        self._on_node(pod, self._nodes.evict)

    def exit_0_on_sigterm(self, pod):
        """For a pod that was deleted under the script `manual`, which its node then removes."""
        self._on_node(pod, self._nodes.exit)
        self.set_script(pod, "run")

    def _on_node(self, pod, call):
        def if_it_runs(_, namespace, name):
            found = self._api.get(PODS, name)
            if found and found["metadata"]["uid"] == pod.metadata.uid:
                # It has ended already if this is a retry, and only the reply was lost.
                with suppress(ClusterError):
                    call(namespace, name)

        self._on_pod(pod, if_it_runs)

    def _on_pod(self, pod, call, *arguments, **options):
        def attempt():
            try:
                call(PODS, self._api.namespace, pod.metadata.name, *arguments, **options)
            except ApiError as error:
                # The pod is gone, or another has its name.
                is_other = error.code in (409, 422) and "uid" in error.message.lower()
                if error.code != 404 and not is_other:
                    raise

        _insist(attempt)


def _insist(request):
    """Repeats a request while the API server restarts."""

    def answered():
        try:
            request()
        except KubeError as error:
            raise AssertionError(error) from error
        return True

    eventually(answered, 120)


class Driver:
    """Runs all the scripts in turn, on one thread."""

    def __init__(self, cluster, api, witness, cases, seed):
        # By job, how it departed from its script.
        self.faults = {}
        self._random = random.Random(seed)
        jobs = ((Job(cluster, api, witness, case), case.script) for case in cases if case.script)
        self._scripts = {job: job.play(script) for job, script in jobs}
        self._cued = set()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="chaos-driver", daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def not_started(self):
        return [job.name for job in self._scripts.copy() if not (job.started() or job.ended)]

    def cue(self, cases):
        """Lets the scripts of these jobs begin."""
        self._cued.update(name_of(case.document) for case in cases)

    def unfinished(self):
        """By job, what its script waits for."""
        return {job.name: job.awaited for job in self._scripts.copy()}

    def _run(self):
        waits = dict.fromkeys(self._scripts, lambda: True)
        while self._scripts and not self._stopping.wait(0.1):
            for job, script in list(self._scripts.items()):
                try:
                    if job.name in self._cued and waits[job]():
                        waits[job] = next(script) or self._pause()
                except StopIteration:
                    del self._scripts[job]
                except Exception:
                    self.faults[job.name] = traceback.format_exc(limit=-1)
                    del self._scripts[job]

    def _pause(self):
        """For a bare `yield`. It varies whether the controller sees two events apart."""
        end = time.monotonic() + self._random.choice((0, 0.3, 2))
        return lambda: time.monotonic() >= end
