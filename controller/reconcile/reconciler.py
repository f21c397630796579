"""The workqueue's handler: decides whether a pass can run now, and contains what it raises."""

import logging
import time

import msgspec

from controller.api.cause import Block, Cause
from controller.api.job import Job, JobObject, Kind
from controller.kube.errors import ApiError, KubeError
from controller.reconcile.context import Context
from controller.reconcile.keys import JobKey, Key, NamespaceKey
from controller.reconcile.memory import Memory
from controller.reconcile.one_pass import Pass, RetryError
from controller.reconcile.triggers import Rest
from controller.runtime import logs

log = logging.getLogger(__name__)

# A shorter rest is not worth a timer.
_MIN_REST_SECONDS = 0.01
# A pass costs some 40 microseconds a pod, so a job that starts or ends slowly takes 4% of a core.
_ROUTINE_REST_SECONDS_PER_POD = 0.001


class Reconciler:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._memories = context.memories

    def reconcile(self, key: Key) -> float | None:
        caches, triggers = self._context.caches, self._context.triggers
        if isinstance(key, NamespaceKey):
            return triggers.demands.review(key.namespace, caches.features.quotas(key.namespace))
        triggers.end_rest(key)
        mark = triggers.demands.mark_of(key)
        found = caches.job(key)
        if found is None:
            self._memories.pop(key, None)
            self._context.forget(key)
            triggers.demands.unmark(key, mark)
            return None
        kind, cached = found
        memory = self._memories.get(key)
        if memory is None or memory.uid != cached.metadata.uid:
            if memory:
                self._context.usage.forget(key)
            memory = self._memories[key] = Memory(cached.metadata.uid)

        if cached.metadata.resource_version in memory.superseded:
            return None  # Our own write is on its way, and will bring the key back.
        memory.superseded.clear()
        if (rest := memory.next_pass - time.monotonic()) > _MIN_REST_SECONDS:
            triggers.begin_rest(key, Rest(memory.next_pass, memory.next_pass))
            return rest
        # Check this before the pass reads the children. Otherwise a child that arrives in
        # between would be created twice.
        if outstanding := memory.expectations.outstanding_for(
            lambda resource, name: caches.child(resource, key.namespace, name),
            memory.uid,
        ):
            return outstanding

        with (
            logs.fields(job=f"{key.namespace}/{key.name}", kind=key.kind),
            self._context.metrics.reconciling(kind) as outcome,
        ):
            try:
                outcome.again_in = self._run(key, kind, cached, memory)
            finally:
                # Also after a failed pass, so that one job's trouble does not keep others waiting.
                triggers.demands.unmark(key, mark)
            return outcome.again_in

    def _run(self, key: JobKey, kind: Kind, cached: JobObject, memory: Memory) -> float | None:
        try:
            current = Pass(self._context, kind, cached, memory)
            self._rest(key, current.job, memory)  # For the changes that arrive during the pass.
            again_in = current.run()
        except (KubeError, RetryError) as error:
            if isinstance(error, ApiError) and error.is_status and error.code in (404, 409):
                # The job has changed. Its watch event should queue it, and this is a fallback.
                return 1.0
            log.warning("Pass failed, and will be retried", extra={"error": error})
            raise
        except Exception as error:
            log.exception("Pass failed of a bug in trainwarden")
            self._context.metrics.bug(kind)
            self._show_bug(kind, cached, memory, error)
            raise
        self._rest(key, current.job, memory)
        # Finished jobs are kept in their thousands, so they get no Memory unless they need it.
        busy = memory.expectations or memory.superseded or memory.refusal or memory.ends
        if current.job.status.finished and not (
            busy or memory.follows_departures or memory.progress
        ):
            del self._memories[key]
        return again_in

    def _rest(self, key: JobKey, job: Job, memory: Memory) -> None:
        seconds = _ROUTINE_REST_SECONDS_PER_POD * job.total_replicas
        if seconds > _MIN_REST_SECONDS:
            rest = Rest(memory.next_pass, time.monotonic() + seconds)
            self._context.triggers.begin_rest(key, rest)

    def _show_bug(self, kind: Kind, cached: JobObject, memory: Memory, error: Exception) -> None:
        # Leave out the spec, in case parsing it is what failed. The message leaves out the
        # exception's text, which could quote a secret.
        bare = msgspec.structs.replace(cached, spec=msgspec.Raw(b"{}"))
        message = f"trainwarden hit a bug ({type(error).__name__}); its log has the trace"
        try:
            Pass(self._context, kind, bare, memory).block(Cause(Block.INTERNAL_ERROR, message))
        except KubeError as failure:
            log.warning("Cannot show the bug on the job", extra={"error": failure})
