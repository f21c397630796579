"""A state machine that disturbs one job at random, and checks its status against the truth."""

from collections import Counter
from dataclasses import replace
from datetime import timedelta
from functools import partial

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from controller.api.recovery import Scope
from controller.api.roles import RoleType
from controller.api.status import Phase
from controller.lifecycle.roles import replica_name
from tests.support import jobs
from tests.support.jobs import mpi, pytorch, recovering
from tests.support.model.cluster import Cluster
from tests.support.model.controller import Controller
from tests.support.observations import NOW, parsed

SHAPES = {
    "master": lambda role, policy: pytorch(
        roles={"Master": role(1, policy), "Worker": role(2, policy)}
    ),
    "workers": lambda role, policy: pytorch(roles={"Worker": role(2, policy)}),
    "mpi": lambda role, policy: mpi(
        roles={
            "Launcher": role(1, "Never" if policy == "ExitCode" else policy),
            "Worker": role(2, "OnFailure"),
        },
        policy={"backoffLimit": 1000},
    ),
}
# The ranks of all but the last need each other, and only the first two commands show it.
PROGRAMS = {
    "launched": {"command": "torchrun train.py"},
    "launched, with a volume": {
        "command": "torchrun train.py",
        "volumes": [{"name": "work", "emptyDir": {}}],
        "container": {"volumeMounts": [{"name": "work", "mountPath": "/work"}]},
    },
    "coupled": {"command": "train"},
    "independent": {"command": "train"},
}
RECOVERIES = {
    "default": {},
    "job": {"restart_scope": "job"},
    "in place": {"restart_scope": "job", "agent": "true", "restart_in_place": "true"},
}
OVER_LIMIT = 'Container c exceeded its local ephemeral storage limit "1Gi".'
MAX_PASSES = 60

which = st.integers(0, 5)
delay = st.sampled_from([0, 0, 6, 100, 1800])
# What the controller does right after a step: nothing, read its watch, or also run a pass.
reaction = st.sampled_from(["pass", "pass", "watch", "nothing"])


def is_running(pod):
    return pod.status.phase == "Running"


class OneJob(RuleBasedStateMachine):
    # Over all runs, for the soak to count.
    steps = 0

    @initialize(
        shape=st.sampled_from(list(SHAPES)),
        policy=st.sampled_from(["OnFailure", "ExitCode", "Never"]),
        scope=st.sampled_from(["default", *RECOVERIES]),
        program=st.sampled_from(list(PROGRAMS)),
        skews=st.lists(st.sampled_from([0, -3, 3, -900, 900]), min_size=1, max_size=2),
        starts_well=st.sampled_from([True, True, False]),
    )
    def submit(self, shape, policy, scope, skews, starts_well, program="coupled"):
        self.program = program
        self.cluster = Cluster(skews, coupled=program != "independent")
        role = partial(jobs.role, **PROGRAMS[program])
        job = parsed(recovering(SHAPES[shape](role, policy), **RECOVERIES[scope]))
        self.controller = Controller(self.cluster, job, self.no_finished_replica_runs_again)
        self.was_suspended = False
        if starts_well:
            self.let_things_work(rounds=3)

    @property
    def job(self):
        return self.controller.job

    def pick(self, number, test):
        lives = [] if self.job.status.finished else self.cluster.present(test)
        return [lives[number % len(lives)]] if lives else []

    def react(self, how):
        if how != "nothing":
            self.controller.deliver()
        if how == "pass":
            self.reconcile()

    def reconcile(self, **faults):
        return not self.job.status.finished and self.controller.run_pass(**faults)

    # What pods do, and what is done to them.

    @rule(number=which, then=reaction)
    def start(self, number, then):
        for life in self.pick(number, lambda pod: pod.status.phase == "Pending"):
            if not life.node_is_dead:
                self.cluster.start(life)
        self.react(then)

    @rule(number=which, then=reaction)
    def sync_kubelet(self, number, then):
        for life in self.pick(number, is_running):
            self.cluster.sync_kubelet(life)
        self.react(then)

    @rule(number=which, how=st.sampled_from(["crash", "node", "reported"]), seconds=delay)
    def lead_leaves_after_a_loss(self, number, how, seconds):
        """The loss is reported after the exit 0, or is not yet, or the exit comes much later."""
        for life in self.pick(number, lambda pod: is_running(pod) and not pod.terminating):
            if how == "node":
                self.cluster.lose_node(life.pod.spec.node_name)
            elif life.alive and self.role_of(life).rule.type is not RoleType.MPI_WORKER:
                self.cluster.crash_unreported(life)
                if how == "reported":
                    self.cluster.report(life)
                    self.react("pass")
        self.wait(seconds, "pass")
        self.lead_exits(then="pass")

    @rule(then=reaction)
    def lead_exits(self, then):
        lead = self.job.pod_name(next(iter(self.job.roles)), 0)
        for life in self.pick(0, lambda pod: is_running(pod) and replica_name(pod) == lead):
            self.cluster.exit(life, 0)
        self.react(then)

    @rule(number=which)
    def peer_fails_as_the_lead_ends(self, number):
        self.lead_exits(then="pass")
        self.exit(number, 137, "pass")

    @rule(then=reaction)
    def notice_dead_nodes(self, then):
        self.cluster.notice_dead_nodes()
        self.react(then)

    @rule(number=which, code=st.sampled_from([0, 0, 137]), then=reaction)
    def exit(self, number, code, then):
        for life in self.pick(number, is_running):
            if life.pod.terminating or self.role_of(life).rule.type is not RoleType.MPI_WORKER:
                self.cluster.exit(life, code)
        self.react(then)

    @rule(number=which)
    def crash_while_the_other_kubelets_are_slow(self, number):
        for life in self.pick(number, is_running):
            if self.role_of(life).rule.type is not RoleType.MPI_WORKER:
                self.cluster.exit(life, 137)
            for _ in range(4):
                self.wait(4, "pass")
                if not life.removed and is_running(life.pod):
                    self.cluster.sync_kubelet(life)

    @rule(number=which, reason=st.sampled_from(["", "EvictionByEvictionAPI"]), then=reaction)
    def delete(self, number, reason, then):
        for life in self.pick(number, lambda pod: True):
            self.cluster.delete(life, reason)
        self.react(then)

    @rule(number=which, code=st.sampled_from([0, 143, None]), then=reaction)
    def delete_and_finish(self, number, code, then):
        for life in self.pick(number, is_running):
            self.cluster.delete(life)
            if code is not None:
                self.cluster.exit(life, code)
            self.cluster.remove(life)
        self.react(then)

    @rule(number=which, code=st.sampled_from([0, 137]), then=reaction)
    def exit_and_be_deleted(self, number, code, then):
        for life in self.pick(number, lambda pod: is_running(pod) and not pod.terminating):
            if self.role_of(life).rule.type is not RoleType.MPI_WORKER:
                self.cluster.exit(life, code)
                self.cluster.delete(life)
        self.react(then)

    @rule(number=which, code=st.sampled_from([0, 143]), own_fault=st.booleans(), then=reaction)
    def kill(self, number, code, own_fault, then):
        words = ("Evicted", OVER_LIMIT) if own_fault else ("Terminated", "node shutdown")
        for life in self.pick(number, lambda pod: is_running(pod) and not pod.terminating):
            self.cluster.kill(life, code, *words, own_fault=own_fault)
        self.react(then)

    @rule(then=reaction)
    def toggle_suspension(self, then):
        policy = replace(self.job.policy, suspend=not self.job.policy.suspend)
        self.controller.job = replace(self.job, policy=policy)
        self.was_suspended = True
        self.react(then)

    @rule(seconds=st.sampled_from([1, 4, 30, 61, 400]), then=reaction)
    def wait(self, seconds, then):
        self.cluster.tick(seconds)
        self.react(then)

    @rule(rounds=st.integers(1, 3), watched=st.booleans())
    def let_things_work(self, rounds, watched=True):
        """Every part of the cluster takes its turn. Unless `watched`, our watch stays behind."""
        for _ in range(rounds):
            self.react("pass" if watched else "nothing")
            if self.cluster.launcher:
                self.cluster.sync_launcher()
            for life in self.cluster.present():
                if life.pod.terminating:
                    self.cluster.remove(life)
                elif life.node_is_dead:
                    self.cluster.delete(life, "DeletionByPodGC")
                elif life.pod.status.phase == "Pending":
                    self.cluster.start(life)
                elif is_running(life.pod):
                    self.cluster.sync_kubelet(life)
        self.react("pass" if watched else "nothing")

    # What goes wrong with the controller.

    @rule(events=st.integers(0, 3), lose_replies=st.booleans())
    def pass_on_a_lagging_watch(self, events, lose_replies):
        self.controller.deliver(events)
        self.reconcile(lose_replies=lose_replies)

    @rule(then=reaction)
    def relist(self, then):
        self.controller.relist()
        self.react(then)

    @rule(writes=st.integers(0, 3))
    def crash(self, writes):
        self.reconcile(crash_after=writes)

    # What must hold.

    @invariant()
    def succeeded_only_if_every_rank_finished_its_work(self):
        """A peer that is still at work when the lead has finished is left to it."""
        OneJob.steps += 1
        if not self.job.status.holds(Phase.SUCCEEDED):
            return
        lead = next(iter(self.job.roles.values()))
        for name in self.job.pod_names(lead.name):
            ends = [run for run in self.runs_of(name) if run is run.life.runs[-1]]
            results = [run for run in ends if run.life.exited_zero and self.is_whole(run)]
            assert results, f"{name} never finished its work together with its peers"
            if self.job.state.marks_pods:
                attempts = {
                    int(each.life.pod.metadata.annotations.attempt or 1) for each in results
                }
                assert self.job.state.attempt.number in attempts, (
                    f"{name} ran in an earlier attempt"
                )

    def is_whole(self, run):
        # Nothing can tell of a pod that came and went while no controller was looking.
        lost = [each for each in run.casualties if each.life.known or not each.life.missed]
        if run.lost_a_peer and lost:
            return False
        return all(
            any(later.finished for later in self.runs_of(each.life.replica)) for each in lost
        )

    def runs_of(self, name):
        return [run for life in self.cluster.lives if life.replica == name for run in life.runs]

    @invariant()
    def independent_workers_are_left_alone(self):
        if self.program == "independent" and self.job.state.run.handling.scope is Scope.POD:
            has_ended = any(life.exited_zero for life in self.cluster.lives)
            assert has_ended or self.job.has_mpi_workers or not self.job.state.lifetime.reruns

    @rule()
    def launched_ranks_train_again(self):
        """Given a working cluster and a few minutes, no rank is left to wait for ever."""
        is_ours_to_mend = self.program.startswith("launched") and not self.job.policy.suspend
        for _ in range(16 * is_ours_to_mend):
            self.let_things_work(rounds=1)
            if self.job.status.finished or not self.waiting_ranks():
                return
            self.wait(15, "pass")
        assert not is_ours_to_mend or self.is_beyond_help(), f"{self.waiting_ranks()} wait for ever"

    def waiting_ranks(self):
        alive = filter(None, (life.alive for life in self.cluster.present()))
        return [run.life.replica for run in alive if run.lost_a_peer or run.is_stuck]

    def is_beyond_help(self):
        """True after a loss that we could not see, or saw only once real ranks have timed out."""
        lost = [run for life in self.cluster.lives for run in life.runs if run.ended]
        is_unseen = any(run.life.missed and not run.life.known for run in lost)
        return is_unseen or self.cluster.now > NOW + timedelta(minutes=30)

    @invariant()
    def one_attempt_runs_at_a_time(self):
        if self.job.state.run.handling.scope is Scope.JOB:
            # A Job can start a launcher's pod after we have last seen it, until it is deleted.
            own = self.cluster.present(lambda pod: pod.owner.kind != "Job")
            assert len({life.attempt for life in own} - {None}) <= 1

    def no_finished_replica_runs_again(self, name):
        if self.job.roles[self.role_name(name)].rule.type is RoleType.LAUNCHER:
            # A Job can be replaced before its watch has shown any version of its pod.
            lives = [life for life in self.cluster.lives if life.known]
        else:
            lives = self.cluster.lives
        for life in lives:
            is_done = life.replica == name and life.exited_zero and life.run == self.cluster.run
            has_been_shown = all(pod.uid != life.pod.uid for pod, _ in self.cluster.events)
            assert not (is_done and has_been_shown and not life.missed), f"{name} runs again"

    @invariant()
    def nothing_is_charged_that_did_not_happen(self):
        assert self.charged() <= self.owed(lambda life: True)

    @rule()
    def settle(self):
        """Only the controller acts, until it has nothing left to do or to wait for."""
        for _ in range(MAX_PASSES):
            self.controller.deliver()
            if self.reconcile():
                continue
            if self.job.status.finished or self.controller.wake_at is None:
                break
            self.cluster.now = self.controller.wake_at
            if self.job.status.holds(Phase.BLOCKED) and not self.job.state.settling:
                break
        else:
            raise AssertionError("the controller never comes to rest")
        if not self.job.status.finished:
            self.every_stall_has_a_cause()
            self.every_failure_is_charged()

    def every_stall_has_a_cause(self):
        lives = self.cluster.lives
        # A pod that has been given its attempt needs nothing more from the controller.
        given = self.cluster.present(lambda pod: is_running(pod) and not pod.attempt_has_failed)
        running = {life.replica for life in given}
        done = {life.replica for life in lives if life.exited_zero and life.run == self.cluster.run}
        wanted = {name for each in self.job.roles for name in self.job.pod_names(each)}
        is_working = running and wanted <= running | done
        assert is_working or self.job.status.phase in (Phase.BLOCKED, Phase.SUSPENDED)

    def every_failure_is_charged(self):
        if any(life.is_silent_about_a_crash for life in self.cluster.lives):
            return
        # A suspension or a job restart ends the judging of its pods.
        if self.was_suspended or self.job.state.lifetime.reruns or self.job.state.settling:
            return
        if self.job.state.run.handling.scope is Scope.POD:
            assert self.charged() >= self.owed(lambda life: not (life.missed and life.removed))
        elif not any(
            life.missed or (life.disrupted and not life.failures) for life in self.cluster.lives
        ):
            assert self.charged() >= self.owed(lambda life: True)

    def charged(self):
        return self.job.state.lifetime.counted_failures + sum(
            self.job.state.lifetime.container_restarts.values()
        )

    def owed(self, counts):
        by_attempt = Counter()
        for life in filter(counts, self.cluster.lives):
            by_attempt.update(life.failures)
        per_pod = self.job.state.run.handling.scope is Scope.POD
        return sum(number if per_pod else min(number, 1) for number in by_attempt.values())

    def role_name(self, replica):
        return next(name for name in self.job.roles if replica in self.job.pod_names(name))

    def role_of(self, life):
        return self.job.roles[self.role_name(life.replica)]

    def teardown(self):
        if hasattr(self, "controller"):
            self.settle()
            self.succeeded_only_if_every_rank_finished_its_work()
