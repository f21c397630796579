"""A user who may only read looks at jobs that Kubeflow's own operators run. No controller runs."""

import json

import pytest

from controller.views.summary import summarize
from tests.support.admission import limit_pods
from tests.support.failures import ECHO, traceback
from tests.support.jobs import mpi, pytorch, role
from tests.support.lifecycle import becomes, existing, name_of, running_launcher
from tests.support.other_operators import OtherOperator, Reader
from tests.support.trainjobs import runtime, trainjob
from tests.support.waiting import eventually
from trainwarden.jobs.judging import Judge
from trainwarden.session import Session

pytestmark = pytest.mark.alone  # `logs` changes every node.

KEY_ERROR, LOST_PEER = traceback("KeyError: 'label_ids'", rank=1), traceback(ECHO, rank=0)
CAUSE = "KeyError: 'label_ids' at train.py:8"


@pytest.fixture
def operator(api):
    return OtherOperator(api)


@pytest.fixture
def reader(cluster, api):
    yield (user := Reader(cluster, api))
    verbs = {each["verb"] for each in cluster.audit_events(user.user)}
    assert {"list"} <= verbs <= {"get", "list", "watch"}


def pair(name="j", restart="Never", **worker):
    return pytorch(name, {"Master": role(1, restart), "Worker": role(1, restart, **worker)})


def rows(reader):
    return {each["name"]: each for each in json.loads(reader("jobs", "-ojson").stdout)["items"]}


def flat(result):
    text = " ".join((result.stdout + result.stderr).split())
    assert "no controller" not in text.lower()
    return text


def pytorchjob_that_fails(api, operator, nodes, logs):
    job = operator.run(pair())
    api.wait_for_pods(job, 2, "Running")
    for pod, text in (("j-master-0", LOST_PEER), ("j-worker-0", KEY_ERROR)):
        logs.write(pod, text)
        nodes.exit(pod, 1)
    operator.fail(job)
    return "training-operator", "worker-0"


def mpijob_that_fails(api, operator, nodes, logs):
    job = operator.run(mpi(roles={"Launcher": role(1, "Never"), "Worker": role(2)}))
    launcher = name_of(running_launcher(api, job))
    logs.write(launcher, f"{KEY_ERROR}\n{LOST_PEER}")
    nodes.exit(launcher, 1)
    operator.fail(job, "BackoffLimitExceeded/", "Job has reached the specified backoff limit")
    return "mpi-operator", "launcher"


def trainjob_that_fails(api, operator, nodes, logs):
    api.create(runtime())
    job = operator.run_trainjob(trainjob())
    victim, culprit = operator.jobset_pods(job, "Running")
    # The Job controller deletes the pods that still run, so the culprit must be first to end.
    logs.write(victim, LOST_PEER)
    logs.write(culprit, KEY_ERROR)
    nodes.exit(culprit, 1)
    operator.fail(job, "FailedJobs", "jobset failed due to one or more job failures")
    return "Kubeflow Trainer", "node-0-1"


@pytest.mark.parametrize("play", [pytorchjob_that_fails, mpijob_that_fails, trainjob_that_fails])
def test_every_command_finds_the_real_error(api, operator, nodes, logs, reader, play):
    who, culprit = play(api, operator, nodes, logs)

    row, story, waited = rows(reader)["j"], flat(reader("explain", "j")), reader("wait", "j")

    assert (row["state"], row["operator"]) == ("Failed", who)
    assert row["headline"] == f"{CAUSE} ({culprit})"
    assert CAUSE in story and 'File "/app/train.py", line 8' in story
    assert f"Run by {who}" in story and "Only trainwarden's controller could know" in story
    assert (waited.returncode, CAUSE in flat(waited)) == (1, True)
    for flag in (f"--replica={culprit}", "-f"):
        output = flat(reader("logs", "j", flag))
        assert "KeyError: 'label_ids'" in output and "forbidden" not in output
    assert reader("jobs").stderr.count("Warning") == 1


def pytorchjob_named(name, api, operator):
    operator.run(pair(name, script="pending"))
    return lambda: f"{name}-worker-0"


def trainjob_named(name, api, operator):
    api.create(runtime(name=name))
    job = operator.run_trainjob(trainjob(name, runtime=name), script="pending")
    return lambda: operator.jobset_pods(job, "Pending")[-1]


@pytest.mark.parametrize("start", [pytorchjob_named, trainjob_named])
def test_every_command_says_why_a_pod_cannot_start(api, operator, nodes, logs, reader, start):
    nodes.wait(start("image", api, operator)(), "ImagePullBackOff", "no such image")
    limit_pods(api, {"pods": "2"})
    start("quota", api, operator)

    def states():
        return {name: (row["state"], row["reason"]) for name, row in rows(reader).items()}

    becomes(
        states, {"image": ("Blocked", "ImagePullFailed"), "quota": ("Blocked", "QuotaExceeded")}
    )
    for name, words in (("image", "no such image"), ("quota", "exceeded quota")):
        story, waited = flat(reader("explain", name)), reader("wait", name, "--blocked-timeout=0s")
        assert words in story
        assert (waited.returncode, words in flat(waited)) == (5, True)
    assert "QuotaExceeded" in flat(reader("logs", "quota"))


def test_a_user_who_may_read_only_jobs_gets_the_operators_word(cluster, api, operator):
    operator.fail(operator.run(pair()), message="1 Worker replica(s) failed")
    reader = Reader(cluster, api, ["pytorchjobs"])

    assert rows(reader)["j"]["reason"] == "ReplicaFailed"
    assert "1 Worker replica(s) failed" in flat(reader("explain", "j"))
    assert reader("wait", "j").returncode == 1


@pytest.mark.parametrize(("command", "instead"), [("restart", "resume"), ("cancel", "delete")])
def test_an_action_that_needs_our_controller_is_refused(api, operator, cli, command, instead):
    job = operator.run(pair())

    result = cli(command, "j")

    assert result.returncode and "is run by training-operator" in result.stderr
    assert instead in result.stderr and api.refresh(job) == job


class Watcher:
    """Asks a judge once a second, as `logs -f` and the web page do, on virtual time."""

    def __init__(self, session):
        self._session, self._now = session, 0
        self.judge = Judge(session, lambda: self._now)
        self.look()

    def look(self):
        self._pair = (job := self._session.find("j")), self._session.pods_of(job)

    def watch(self, seconds, patience=30):
        for _ in range(seconds):
            self._now += 1
            self.judge.read([self._pair], patience)
        return summarize(self.judge.known(*self._pair))


@pytest.fixture
def session(reader, namespace):
    with Session(str(reader.kubeconfig), None, namespace, quiet=True) as session:
        yield session


def test_a_stuck_job_costs_few_requests_and_a_new_cause_still_shows(
    cluster, api, operator, reader, session
):
    operator.warn(job := api.create(pair()), "FailedCreatePod", "exceeded quota: q")
    watcher = Watcher(session)

    assert watcher.watch(3600).reason == "QuotaExceeded"
    assert sum("/events?" in e["requestURI"] for e in cluster.audit_events(reader.user)) < 30

    for event in api.events(job):
        api.delete(event)
    operator.warn(job, "FailedCreatePod", 'admission webhook "w" denied the request')
    assert watcher.watch(160).reason == "AdmissionDenied"


def test_a_node_that_does_not_answer_is_asked_seldom(api, operator, nodes, logs, session):
    job = operator.run(pair(restart="OnFailure"))
    api.wait_for_pods(job, 2, "Running")
    logs.write("j-worker-0", KEY_ERROR)
    logs.unanswered.add("j-worker-0")
    nodes.exit("j-worker-0", 1)
    eventually(lambda: existing(api, "j-worker-0")["status"]["containerStatuses"][0]["lastState"])
    watcher = Watcher(session)

    watcher.watch(600, patience=0.05)
    assert logs.requests.count("j-worker-0") < 12

    logs.released.set()
    assert CAUSE in watcher.watch(1).message
