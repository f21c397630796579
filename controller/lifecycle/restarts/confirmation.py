"""Confirms a success before it is announced, since an ending cannot be taken back.

Each peer of the replica that decided it must have ended well, or be known to be alive after that
exit. A cached Running does not show this, because a dead node is noticed only after a minute. So
we change the spec of one pod on each node, and wait for its kubelet to report that generation.
"""

from collections.abc import Collection, Iterator

from msgspec import Struct
from msgspec.structs import replace

from controller.api import commands, labels
from controller.api.cause import Block, Cause, Disruption, Loss
from controller.api.job import Job
from controller.api.logs import LogRequest
from controller.api.objects import Annotations
from controller.api.roles import RoleType
from controller.api.state import Confirming, parse_by_role
from controller.api.text import name_some
from controller.api.times import after, format_time
from controller.diagnosis.wording import describe_pod
from controller.kube.resources import PODS
from controller.lifecycle import runs
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.outcome import vanished
from controller.lifecycle.plan import JsonPatch, Patch
from controller.lifecycle.replicas import Replica, Replicas, with_results
from controller.lifecycle.restarts.losses import Losses, has_peers
from controller.lifecycle.snapshot import PodView, Snapshot

# A kubelet looks for exits once a second, so an earlier answer could leave one out.
ASK_SECONDS = 1.5
# A peer that fails within this long of the exit fails with the job. It may be writing its shard.
WINDOW_SECONDS = 3
# A healthy job is confirmed by then, so a deadline, a suspension or a cancel waits that long.
PROMPT_SECONDS = 5
# If a kubelet cannot be asked, a node that was dead at the exit has been marked as such by then.
NODE_MONITOR_SECONDS = 75
# A restarted replica gets extra time to finish: as much as it started late, up to this limit.
CATCH_UP_SECONDS = 30
# For a role that the others can do without, only an exit this soon after the loss is in doubt.
_TOLERATED_AFTER_SECONDS = 60
# A peer may log a lost connection this long before the rank that has finished exits.
_LEAVING_SECONDS = 10
# Once this many peers show only a lost connection, we assume the same of those whose logs are
# unread, if they have the same exit code.
_ENOUGH_SECONDARY_ERRORS = 8
_MAX_LOG_REQUESTS = 32
# A controller that is at work has stored which replicas are live once a run has lasted this long.
_WITNESSED_SECONDS = 10


class Check(Struct, frozen=True):
    """With neither `loss` nor `waits_for`, the success is confirmed."""

    loss: Loss | None = None
    waits_for: str = ""
    blocked_by: Cause | None = None
    questions: list[Patch] = []
    log_requests: list[LogRequest] = []


def candidate(snapshot: Snapshot, replicas: Replicas) -> Confirming | None:
    """The exit 0 that ends the training, if there is one and the job does not simply trust it."""
    found, now = _deciding_exit(snapshot, replicas), snapshot.now
    if found is None or now < after(found.since, PROMPT_SECONDS):
        return found
    return replace(found, overdue_since=min(found.overdue_since or now, now))


def _deciding_exit(snapshot: Snapshot, replicas: Replicas) -> Confirming | None:
    job = snapshot.job
    if job.state.restarting or job.recovery.trust_exit_zero or job.kind.is_elastic(job):
        return None
    if stored := job.state.confirming:
        # Another leader's clock may have been ahead of ours.
        return replace(stored, since=min(stored.since, snapshot.now))
    ends = [e for e in replicas.new_ends(ReplicaState.SUCCEEDED) if has_peers(job, e.outcome)]
    if not ends:
        return None
    done = parse_by_role(job.state.attempt.succeeded)
    for end in sorted(ends, key=lambda each: each.outcome.seen_at or snapshot.now):
        outcome, role = end.outcome, job.roles[end.outcome.role]
        done[role.name].add(outcome.index)
        if outcome.index and not role.is_completed_by(done[role.name]):
            continue
        indexes = with_results(job, done)
        is_awaited = role.prepares and not role.rule.auxiliary and indexes.done(role.name)
        if end.pod and (is_awaited or job.kind.has_succeeded(job, indexes)):
            since, began_at = outcome.seen_at or snapshot.now, runs.started_at(end.pod)
            return Confirming(outcome, since, began_at, end.pod.exited_at)
    return None


def excused(snapshot: Snapshot, replicas: Replicas, success: Confirming | None) -> set[str]:
    """The names of the pods whose end only follows that exit, and so changes nothing."""
    if success is None:
        return set()
    now, ends = snapshot.now, [end for end in replicas.ends if end.pod and not end.recorded]
    names = {
        end.outcome.pod
        for end in ends
        if end.outcome.disruption not in (None, Disruption.NODE_LOST)
        if success.exit.seen_before(end.outcome)
        if end.pod and not end.pod.node_is_lost and (end.pod.has_ended or not end.gone)
        if not (end.outcome.was_oom_killed or _hides_a_crash(snapshot.job, end.pod, success))
    }
    running, seen_at = replicas.pods_in(ReplicaState.RUNNING), success.exit.seen_at or now
    live = [pod for pod in running if not pod.node_is_lost]
    targeted = (pod for pod in live if seen_at < (pod.timeline.targeted or seen_at))
    names |= {pod.name for pod in targeted if not _hides_a_crash(snapshot.job, pod, success)}
    names |= {pod.name for pod in replicas.unwanted if not pod.terminating}
    by_themselves = (end.pod for end in ends if end.pod and not end.outcome.interrupted)
    secondary, unread = dict[str, int](), dict[str, int]()
    for pod in (*by_themselves, *live):
        exit_ = pod.main.last_exit
        if exit_ is None or not (exit_.exit_code or pod.uid in replicas.blame.hidden):
            continue
        if after(pod.exited_at or now, _LEAVING_SECONDS) < (success.ended_at or now):
            continue
        if runs.misses_a_peer(runs.error_of_exit(snapshot, pod)):
            secondary[pod.name] = exit_.exit_code
        elif runs.report_of_exit(snapshot, pod) is None:
            unread[pod.name] = exit_.exit_code
    codes = set(secondary.values()) if len(secondary) >= _ENOUGH_SECONDARY_ERRORS else set()
    return {*names, *secondary, *(name for name, code in unread.items() if code in codes)}


def _hides_a_crash(job: Job, pod: PodView, success: Confirming) -> bool:
    """True if the kubelet restarted it during the deciding run, and that is no stored loss yet."""
    crash = pod.main.last_state.terminated
    if crash is None or not crash.exit_code:
        return False
    at, began_at = pod.time_of(crash), success.began_at
    is_earlier = at is not None and began_at is not None and at < began_at
    return not (is_earlier or pod.index in parse_by_role(job.state.attempt.lost)[pod.role_name])


def check(
    snapshot: Snapshot,
    replicas: Replicas,
    success: Confirming,
    lost: Losses,
    excused_pods: Collection[str],
) -> Check:
    if loss := next(_unwitnessed(snapshot.job, replicas, success), None):
        return Check(loss)
    behind = _of_lost_replicas(snapshot, replicas, success, lost)
    if behind.loss or behind.waits_for:
        return behind
    peers = [each for each in replicas.all if _may_be_dead(snapshot.job, each, excused_pods)]
    pods = [each.pod for each in peers if each.pod]
    if not pods:
        return Check()
    answers = _of_kubelets(snapshot, pods, success)
    has_tasks = any(each.role.rule.type is RoleType.TASK and each.running_pod for each in peers)
    may_fail_too = has_tasks and not snapshot.timer.passed(success.since, WINDOW_SECONDS)
    is_waiting = may_fail_too or answers.waits_for
    if not is_waiting or snapshot.timer.passed(success.since, PROMPT_SECONDS):
        return answers
    # Both waits share one message at first, so that a healthy job needs only one status write.
    names = name_some([pod.name for pod in pods])
    return replace(answers, waits_for=f"{names} to end, or to be seen alive")


def _unwitnessed(job: Job, replicas: Replicas, success: Confirming) -> Iterator[Loss]:
    """If no controller saw any of the run, a peer that has no pod may have come and gone."""
    began, ended = success.began_at, success.ended_at
    if job.state.attempt.live or job.state.confirming or not (began and ended):
        return
    for each in replicas.all if after(began, _WITNESSED_SECONDS) <= ended else ():
        outcome = vanished(each.name, each.role.name, each.index)
        if each.state is ReplicaState.MISSING and has_peers(job, outcome):
            yield Loss(outcome)


def _may_be_dead(job: Job, replica: Replica, excused_pods: Collection[str]) -> bool:
    """True if all that we know of it is that it was running, or was about to."""
    pod = replica.pod
    if pod is None or replica.role.rule.works_alone:
        return False
    if pod.phase != "Running":
        # A node can die after a container has started, and before its kubelet has said so.
        return replica.state is ReplicaState.PENDING and pod.status.start_time is not None
    if pod.terminating:
        return pod.name in excused_pods
    main = job.kind.main_container
    has_exited = pod.final_exit(main) or (pod.name in excused_pods and not pod.targeted)
    return replica.state is ReplicaState.RUNNING and not has_exited


def _of_lost_replicas(
    snapshot: Snapshot, replicas: Replicas, success: Confirming, lost: Losses
) -> Check:
    """A replica that runs again may yet end well, which shows that it did not need the others."""
    job = snapshot.job
    stops = [loss.stopped_at for loss in lost.details]
    latest = max(filter(None, stops), default=success.since) if all(stops) else snapshot.now
    is_old = after(latest, _TOLERATED_AFTER_SECONDS) <= (success.ended_at or success.since)
    missed = {
        (name, index)
        for name, indexes in lost.indexes.items()
        if not (is_old and _is_tolerated(job, name))
        for index in indexes
    }
    if not missed:
        return Check()
    details = {loss.outcome.replica: loss for loss in reversed(lost.details)}
    again = {
        (each.role.name, each.index): each.pod
        for each in replicas.all
        if (each.role.name, each.index) in missed and each.pod and _runs_again(each)
    }

    def loss_among(places: Collection[tuple[str, int]]) -> Check:
        known = (loss for place, loss in details.items() if place in places)
        role, index = min(places)
        unknown = replace(vanished(job.pod_name(role, index), role, index), deleted=False)
        return Check(next(known, Loss(unknown)))

    if missed - again.keys():
        return loss_among(missed - again.keys())
    pods = list(again.values())
    back_at = max(latest, *(runs.started_at(p) or latest for p in pods))
    lag = (back_at - (success.began_at or back_at)).total_seconds()
    patience = min(max(lag + 2, WINDOW_SECONDS), CATCH_UP_SECONDS)
    if after(back_at, _TOLERATED_AFTER_SECONDS) <= (success.ended_at or success.since):
        patience = CATCH_UP_SECONDS  # It may have trained with the lead ever since.
    reading = runs.read_steps(snapshot, pods[:1], success.since)
    # It is not hurried while it takes steps of its own, at their usual pace.
    is_training = reading.shows_training_after(success.ended_at or success.since) and any(
        snapshot.now < after(each.last, CATCH_UP_SECONDS + 3 * each.longest_gap)
        for each in reading.steps.values()
    )
    # After a restart of the controller, the first reading may still be on its way.
    is_unread = reading.at is None and patience == CATCH_UP_SECONDS
    is_late = snapshot.timer.passed(success.since, patience * (2 if is_unread else 1))
    if is_late and not is_training:
        return loss_among(missed)
    names = name_some([pod.name for pod in pods])
    return Check(waits_for=f"{names} to end well after a restart", log_requests=reading.requests)


def _is_tolerated(job: Job, role_name: str) -> bool:
    role = job.roles.get(role_name)
    if role is None or job.kind.outlives_loss_of(job, role):
        return True
    return role.is_mpi_worker and commands.restarts_its_own_ranks(job)


def _runs_again(replica: Replica) -> bool:
    pod = replica.running_pod
    if pod is None or pod.node_is_lost or pod.targeted or replica.role.is_mpi_worker:
        return False
    return pod.main.state.running is not None


def _of_kubelets(snapshot: Snapshot, pods: list[PodView], success: Confirming) -> Check:
    """A kubelet that answers for one pod has reported the exits of all of its pods."""
    token = format_time(success.exit.seen_at or success.since)
    is_due = snapshot.timer.passed(success.since, ASK_SECONDS)
    silent, questions, requests = list[PodView](), list[Patch](), list[LogRequest]()
    for pod in _one_for_each_node(pods, token):
        reported = pod.status.observed_generation
        # A deletion raises the generation too.
        was_asked = reported and (pod.terminating or pod.metadata.annotations.asked_at == token)
        if was_asked:
            silent += [pod] * (reported < pod.metadata.generation)
            continue
        is_prompt = not snapshot.timer.passed(success.since, PROMPT_SECONDS)
        # Before Kubernetes 1.34 a kubelet reports no generation, and a policy may refuse the patch.
        if is_due and not (reported and is_prompt) and len(requests) < _MAX_LOG_REQUESTS:
            request = runs.request_for_running(pod, pod.main, reading=-1)
            requests.append(request)
            if (snapshot.facts.logs or {}).get(request):
                continue
        # Time in which we could not ask, as in an outage of the API server, proves nothing.
        waited, patience = success.overdue_since, NODE_MONITOR_SECONDS - PROMPT_SECONDS
        is_vouched_for = waited and snapshot.timer.passed(waited, patience)
        if not is_vouched_for or (reported and not pod.ready):
            silent.append(pod)
            if is_due and reported:
                questions.append(_ask(pod, token))
    if not silent:
        return Check()
    waits_for = f"the kubelet of {describe_pod(silent[0])} to show that it is alive"
    is_blocked = snapshot.is_overdue(success.since)
    message = f"{success.exit.pod} has exited with 0, and the job's success waits for {waits_for}"
    blocked_by = Cause(Block.SUCCESS_UNCONFIRMED, message) if is_blocked else None
    return Check(None, waits_for, blocked_by, questions, requests)


def _one_for_each_node(pods: list[PodView], token: str) -> Iterator[PodView]:
    by_node: dict[str, PodView] = {}
    for pod in pods:
        if pod.spec.node_name not in by_node or pod.metadata.annotations.asked_at == token:
            by_node[pod.spec.node_name] = pod
    return (pod for node, pod in by_node.items() if node)


def _ask(pod: PodView, token: str) -> Patch:
    """Adding a toleration is the one change to a running pod's spec that has no effect."""
    if pod.metadata.annotations == Annotations():
        # Another operator's pod may have no annotations, and a JSON patch cannot add to none.
        body = {"metadata": {"annotations": {labels.ASKED_AT: "never"}}}
        return Patch(PODS, pod, body.copy, exact=False, optional=True)
    toleration = {"key": labels.ASKED_AT, "operator": "Exists", "effect": "PreferNoSchedule"}
    operations = [
        {"op": "add", "path": "/spec/tolerations/-", "value": toleration},
        {"op": "add", "path": labels.annotation_path(labels.ASKED_AT), "value": token},
    ]
    return JsonPatch(PODS, pod, lambda: {"operations": operations}, exact=False, optional=True)
