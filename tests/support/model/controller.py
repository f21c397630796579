"""The controller's side of the model: a watch that can lag, and passes that can be cut short."""

from dataclasses import replace

import msgspec

from controller.api.state import parse_indexes
from controller.api.state_codec import encode_state, read_state
from controller.api.status import Phase
from controller.kube.resources import BATCH_JOBS, PODS
from controller.lifecycle.decide import decide
from controller.lifecycle.facts import Facts
from controller.lifecycle.plan import Create, Delete, JsonPatch
from controller.lifecycle.roles import slots
from controller.reconcile.memory import Departures
from tests.support.observations import UID, actions


class Controller:
    """`job` stands for the object in the API server, so it outlives a crash."""

    def __init__(self, cluster, job, on_create):
        self.cluster = cluster
        self.job = job
        self.wake_at = None
        self.plans = []
        self._on_create = on_create
        self.restart()

    def restart(self):
        self._cache = {}
        self._departures = Departures()
        self.relist()

    def deliver(self, limit=None):
        events = self.cluster.events
        for pod, is_last in events[:limit]:
            self.cluster.tick()
            cached = pod.following(self._cache.get(pod.uid), self.cluster.now)
            self._cache[pod.uid] = cached
            if is_last:
                self._departures.add(self._cache.pop(pod.uid))
            self._awaited = max(0, self._awaited - 1)
        del events[:limit]

    def relist(self):
        """All the events that the watch had yet to show are lost in one list."""
        cluster, old = self.cluster, self._cache
        cluster.tick()
        skipped = {pod.uid for pod, _ in cluster.events}
        for life in cluster.lives:
            life.missed |= life.pod.uid in skipped or life.pod.uid not in old
        cluster.events.clear()
        pods = (life.pod for life in cluster.present())
        self._cache = {pod.uid: pod.following(old.get(pod.uid), cluster.now) for pod in pods}
        for uid in sorted(old.keys() - self._cache.keys()):
            self._departures.add(old[uid])
        self._awaited = 0

    def run_pass(self, *, crash_after=None, lose_replies=False):
        """Returns True if it changed anything. `crash_after` is a number of writes."""
        self.cluster.tick()
        seen = None if self._awaited else self._observe()
        if seen is None:
            return True
        plan = decide(seen)
        self.plans.append((seen.now, plan))
        self.wake_at = plan.wake_at
        if plan.needs_current_pods and self._has_unseen_end(seen):
            return True
        steps = [each for each in actions(plan) if each.resource in (PODS, BATCH_JOBS)]
        changed = bool(steps) or (plan.state, plan.status) != (self.job.state, self.job.status)
        writes = [
            lambda: self._store_state(seen, plan),
            *(lambda step=step: self._perform(step) for step in steps),
            lambda: self._store_status(plan.status),
        ]
        backlog = len(self.cluster.events)
        for write in writes[:crash_after]:
            write()
        if crash_after is not None:
            self.restart()
        elif len(self.cluster.events) > backlog and not lose_replies:
            self._awaited = len(self.cluster.events)
        return changed

    def _observe(self):
        launcher, cached = self.cluster.launcher, self._cache.values()
        owners = (UID, *([launcher.uid] if launcher else []))
        children = {PODS: {pod.name: pod for pod in cached if pod.owner.uid == UID}}
        children[BATCH_JOBS] = {launcher.name: launcher} if launcher else {}
        of_launcher = [pod for pod in cached if pod.owner.uid in owners[1:]]
        seen = Facts(self.job, self.cluster.now, children, of_launcher, may_add_agent=True)
        gone = self._departures.since_last_pass(
            seen.all_pods, owners, lambda p: p.uid in self._cache
        )
        return None if gone is None else replace(seen, departed=gone)

    def _has_unseen_end(self, seen):
        cached = {pod.uid: pod for pod in seen.all_pods}
        launcher = seen.launcher.uid if seen.launcher else None
        for life in self.cluster.lives:
            ours = cached.get(life.pod.uid)
            if life.removed and ours and not ours.ended and not ours.terminating:
                return True
            is_listed = not life.removed and life.pod.owner.uid in (UID, launcher)
            if is_listed and life.pod.ended and not (ours and ours.ended):
                return True
        return False

    def _store_state(self, seen, plan):
        if plan.state != self.job.state:
            self.cluster.run += plan.state.attempt.number != self.job.state.attempt.number
            self.job = replace(self.job, state=read_state(encode_state(plan.state), UID))
        live = {name: parse_indexes(text) for name, text in plan.state.attempt.live.items()}
        for life in self.cluster.present(lambda pod: pod.uid in self._cache):
            life.known |= any(
                i in live.get(role, ()) for role, i in slots(self.job, [life.replica])
            )
        if not plan.status.finished:
            self._departures.settle(seen.all_pods, seen.departed)

    def _store_status(self, status):
        was_suspended = self.job.status.holds(Phase.SUSPENDED)
        self.cluster.run += was_suspended and not status.holds(Phase.SUSPENDED)
        self.job = replace(self.job, status=status)

    def _perform(self, step):
        cluster = self.cluster
        if isinstance(step, Create):
            body = msgspec.json.decode(msgspec.json.encode(step.body()))
            if not body["spec"].get("suspend"):  # A suspended Job runs nothing.
                self._on_create(step.name)
            (cluster.create_pod if step.resource == PODS else cluster.create_launcher)(body)
        elif step.resource == PODS:
            for life in cluster.present(lambda pod: pod.uid == step.child.uid):
                version = life.pod.metadata.resource_version
                if isinstance(step, Delete):
                    cluster.delete(life)
                elif step.exact and version != step.child.metadata.resource_version:
                    continue
                elif isinstance(step, JsonPatch):
                    cluster.edit(life, step.body()["operations"])
                else:
                    cluster.annotate(life, step.body()["metadata"]["annotations"])
        elif isinstance(step, Delete):
            cluster.delete_launcher()
        else:
            cluster.patch_launcher(step.body())
