"""A timeout that follows a stall is explained by the rank that the agents named."""

from dataclasses import replace

import pytest
from msgspec.structs import replace as edited

from controller.api.job import Deletion, DeletionCause
from controller.api.logs import RankFindings, Stall, StallKind
from controller.api.pace import Pace, Pauses, Stage
from controller.api.state_codec import encode_state, read_state
from controller.views.job_view import has_current_stacks, job_view
from tests.support.jobs import ROOT, pytorch, recovering, role
from tests.support.observations import UID, at, container, exited, message, pod, running
from tests.support.stories import ECHO, Story, crash

MASTER, PEER, SUSPECT = NAMES = "j-master-0", "j-worker-0", "j-worker-1"
WORDS = "worker-1 (rank 2) is in train.py:40 and has not entered all_reduce 812; 2 ranks wait"
_LOG = ROOT / "tests/unit/controller/logs/corpus/written/nccl-timeout.worker-0.1.log"
# What the watchdog and torchrun print, without the steps before it and without timestamps.
WATCHDOG = "\n".join(line.partition(" ")[2] for line in _LOG.read_text().splitlines()[2:])
LOST = crash(ECHO)


def placed(name, phase, main):
    made = pod(name, phase, main, attempt=1, spec={"nodeName": f"node-{NAMES.index(name)}"})
    marks = edited(made.metadata.annotations, agent="true")
    return edited(made, metadata=edited(made.metadata, annotations=marks))


class Ranks(Story):
    """Three ranks with the agent. The test says what their agents show."""

    def __init__(self, restart="Never", policy=None, **settings):
        roles = {"Master": role(1, restart, command="t"), "Worker": role(2, restart, command="t")}
        document = recovering(pytorch(roles=roles, policy=policy or {}), agent="true", **settings)
        super().__init__(document, may_add_agent=True)
        self.see(*(placed(name, "Running", container(running())) for name in NAMES))

    def at(self, second):
        self.until(second).now = second
        return self

    def agents_show(self, kind, replica="worker-1"):
        stall = kind and Stall(WORDS, replica, "stacks", False, at(self.now - 30), kind)
        self.more["ranks"] = RankFindings(self.plan.rank_watch.run, stall, is_settled=True)
        return self.see()

    def controller_restarts(self):
        del self.more["ranks"]
        self.job = replace(self.job, state=read_state(encode_state(self.state), UID))
        return self

    def exit(self, *names, code=1):
        return self.see(*(placed(n, "Failed", container(exited(code, self.now))) for n in names))

    def abort(self, first=WATCHDOG, second=LOST):
        self.prints(MASTER, self.now, first).prints(PEER, self.now, second)
        return self.exit(MASTER, PEER).until(self.now + 20)

    @property
    def cause(self):
        return self.state.run.root_cause


def stalled(kind=StallKind.BEHIND, **options):
    story = Ranks(**options).trains(MASTER, -50, -20).at(10).agents_show(kind)
    assert story.shown == "Blocked/NoProgress"
    return story


@pytest.mark.parametrize("kind", [StallKind.BEHIND, StallKind.OUTLIER, StallKind.FROZEN])
def test_an_idle_rank_is_the_cause_even_for_a_controller_that_never_saw_the_stall(kind):
    story = stalled(kind).at(640).controller_restarts().abort()

    view = job_view(story.job, [], at(story.now))
    assert message(story.plan).startswith(
        f"a hang on node node-2, until its peers timed out: {WORDS}. Then pod {MASTER}"
    )
    assert (view.reason, view.headline) == ("ReplicaFailed", WORDS)
    cause = view.root_cause
    assert (cause.pod, cause.error_class, cause.certain) == (SUSPECT, "CollectiveTimeout", True)
    assert view.next_step.startswith("Start at that rank's line")
    assert has_current_stacks(story.job)
    assert story.plan.node_failures == [("node-2", "Hung")]


@pytest.mark.parametrize("kind", [StallKind.BUSY, StallKind.UNHEARD])
def test_a_busy_rank_is_named_but_neither_called_hung_nor_held_against_its_node(kind):
    story = stalled(kind).at(640).abort()

    assert message(story.plan).startswith("a wait for a busy rank on node node-2")
    assert (story.cause.pod, story.cause.certain, story.plan.node_failures) == (SUSPECT, False, [])
    assert "raise the process group's timeout" in job_view(story.job, [], at(700)).next_step


@pytest.mark.parametrize("scope", ["pod", "job"])
@pytest.mark.parametrize(
    ("requirement", "kind", "matches"),
    [
        ({"onReasons": ["Hung"]}, StallKind.BEHIND, True),
        ({"onReasons": ["Hung"]}, StallKind.BUSY, False),
        ({"onErrors": ["CollectiveTimeout"]}, StallKind.BEHIND, True),
        ({"onErrors": ["CollectiveTimeout"]}, StallKind.BUSY, True),
        ({"onExitCodes": {"values": [1]}}, StallKind.BEHIND, True),
        ({"onExitCodes": {"values": [134]}}, StallKind.BEHIND, True),
    ],
)
def test_which_rules_match(requirement, kind, matches, scope):
    rules = [{"action": "FailJob", **requirement}]
    story = stalled(kind, restart="OnFailure", failure_policy=rules, restart_scope=scope)

    story.at(640).abort(second=WATCHDOG)

    assert story.shown == ("Failed/ReplicaFailed" if matches else "Restarting")


@pytest.mark.parametrize("afterwards", [None, StallKind.NONE_WAITS])
def test_the_timeout_itself_may_end_the_stall_before_any_pod_has_failed(afterwards):
    story = stalled().at(580).prints(MASTER, 580, WATCHDOG)

    story.at(590).agents_show(afterwards).at(640).exit(MASTER).until(660)

    assert (story.cause.pod, story.cause.is_hang) == (SUSPECT, True)


def went_on(story):
    return story.at(100).agents_show(None).at(101).abort()


def went_on_unseen(story):
    return story.controller_restarts().trains(MASTER, 100, 110).at(800).abort()


def all_wait(story):
    return story.at(100).agents_show(StallKind.ALL_WAIT, replica="").at(700).abort()


def only_lost_peers(story):
    return story.at(100).abort(first=LOST)


def timed_out_in_a_later_run(story):
    story.controller_restarts().at(900).prints(MASTER, 900, WATCHDOG)
    return story.see(placed(MASTER, "Failed", container(exited(1, 900, since=200)))).until(920)


@pytest.mark.parametrize(
    "then", [went_on, went_on_unseen, all_wait, only_lost_peers, timed_out_in_a_later_run]
)
def test_a_stall_explains_only_the_timeout_that_it_led_to(then):
    story = then(stalled())

    assert message(story.plan).startswith("no rank stands out")
    assert not story.cause.stalled


@pytest.mark.parametrize("name", [PEER, SUSPECT])
def test_a_ranks_own_error_outranks_the_stall(name):
    story = stalled().at(640).prints(name, 640, crash("KeyError: 'x'"))

    story.prints(MASTER, 640, WATCHDOG).exit(*{MASTER, name} - {SUSPECT}).until(660)

    assert (story.cause.pod, story.cause.error.line) == (name, "KeyError: 'x'")


@pytest.mark.parametrize(
    ("last_words", "line"), [(crash("KeyError: 'x'"), "KeyError: 'x'"), ("bye", WORDS)]
)
def test_the_stalled_ranks_late_exit_corrects_the_cause_only_with_an_error(last_words, line):
    story = stalled().at(640).abort().at(655)

    story.prints(SUSPECT, 655, last_words).exit(SUSPECT, code=143).see()

    assert story.cause.error.line == line


def test_peers_that_give_up_minutes_apart_hold_one_hang_against_the_node():
    story = stalled(restart="OnFailure", avoid_bad_nodes="true", restart_scope="pod")

    for second, name in ((640, MASTER), (760, PEER)):
        story.at(second).prints(name, second, WATCHDOG).exit(name).until(second + 20)

    assert story.state.lifetime.counted_failures == 2
    [suspect] = story.state.lifetime.suspect_nodes
    assert (suspect.name, suspect.is_avoided) == ("node-2", False)


def test_a_stall_that_lasts_is_stored_once_and_a_job_restart_forgets_it():
    story = stalled(restart="OnFailure", restart_scope="job")
    stored = story.state

    assert story.at(300).see().state == stored
    story.at(640).abort()
    assert message(story.plan).startswith("Restarting all pods after a hang on node node-2")
    assert story.state.attempt.stalled_rank is None


def test_a_hang_that_uses_up_the_backoff_limit_gets_the_advice_for_a_hang():
    story = Ranks("OnFailure", {"backoffLimit": 0}, hang_timeout="60s").at(10)
    stall = Stall(WORDS, "worker-1", "stacks", True, at(-100), StallKind.BEHIND)
    story.more["ranks"] = RankFindings(story.plan.rank_watch.run, stall)
    story.see().until(30)

    for job in (story.job, replace(story.job, deletion=Deletion(at(30), DeletionCause.TTL))):
        view = job_view(job, [], at(30))
        assert view.reason == "BackoffLimitExceeded"
        assert view.next_step.startswith("Start with the rank that others waited for")


def test_a_hang_that_the_automatic_timeout_ends_says_why_and_makes_the_next_timeout_longer():
    story = Ranks("OnFailure", hang_timeout="auto").at(10)
    assert story.plan.rank_watch.pauses == Pauses()
    assert story.plan.progress_watch.needs_agents
    stall = Stall(WORDS, "worker-1", "stacks", True, at(-100), StallKind.BEHIND)
    pace = Pace(Stage.TRAINING, 20, has_framework=True)

    story.more["ranks"] = RankFindings(story.plan.rank_watch.run, stall, pace=pace)
    story.see()

    assert story.state.latest_restart.cause.endswith(
        f"{WORDS}. The timeout was 1m40s, since no step had taken over 20s"
    )
    assert story.state.lifetime.pauses == Pauses(longest_step=20, hangs_in_training=1)
