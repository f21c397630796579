"""Real training that fails, on a real node. Each file states its right result."""

import json

import pytest
import yaml

from tests.support.examples import TIMEOUT, log_so_far, succeeds
from tests.support.jobs import recovering
from tests.support.lifecycle import existing, name_of, restarts, set_policy, states, uid_of
from tests.support.sharing import cluster_of
from tests.support.tiers import cannot_run, needed_by
from tests.support.upstream import FOLDER
from tests.support.waiting import eventually

CASES = FOLDER.parent / "cases" / "running"

pytestmark = pytest.mark.timeout(2 * TIMEOUT)

KEY_ERROR = "KeyError: 'label_ids'"
# Words of the Failed message, the replica that is blamed, and words of the advice.
FAILS = {
    "culprit-exits-last": (KEY_ERROR, "worker-1", ""),
    "error-under-torchrun": (KEY_ERROR, "worker-1", ""),
    "exit-42-under-torchrun": ("rules[0]", "master-0", ""),
    "mpi-loses-its-log": (KEY_ERROR, "launcher", ""),
    "mpi-rank-out-of-memory": ("worker-1 on node local: ran out of memory", "worker-1", "memory"),
    "out-of-memory-under-torchrun": ("worker-1", "worker-1", "memory"),
}


@pytest.fixture(scope="module")
def cluster(pytestconfig):
    if not CASES.is_dir():
        cannot_run("upstream", f"{CASES} does not hold the cases")
    with needed_by("upstream"), cluster_of("e2e", pytestconfig) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def controller(start_controller):
    return start_controller("--no-progress-after=15s")


@pytest.fixture
def submit(api, cluster):
    def create(case, **settings):
        for name in ("script", *(["volume"] if case == "mpi-rank-out-of-memory" else [])):
            cluster.kubectl("apply", f"-n={api.namespace}", f"-f={CASES / name}.yaml")
        document = yaml.safe_load((CASES / f"{case}.yaml").read_text())
        if case == "mpi-loses-its-log":
            # Now and then, Open MPI's mpirun does not exit after a rank that failed at once.
            template = document["spec"]["mpiReplicaSpecs"]["Launcher"]["template"]
            bounded = ["sh", "-c", 'timeout -s KILL 45 "$@" || exit 1', "sh"]
            template["spec"]["containers"][0]["args"][:0] = bounded
        return api.create(recovering(document, **settings) if settings else document)

    return create


@pytest.fixture
def explained(cli):
    return lambda job: json.loads(cli("explain", name_of(job), "-ojson").stdout)


@pytest.mark.parametrize("case", FAILS)
def test_the_culprit_is_named_also_once_its_pods_are_gone(api, submit, explained, case):
    words, replica, advice = FAILS[case]
    job = submit(case)
    if case == "mpi-loses-its-log":
        set_policy(api, job, backoffLimit=2)  # The default takes minutes of back-off.

    api.wait_for(job, "Failed", timeout=TIMEOUT)
    eventually(lambda: words in api.wait_for(job, "Failed")["message"])
    set_policy(api, job, cleanPodPolicy="All")
    eventually(lambda: all("launcher" in name for name in api.children(job)))

    story = explained(job)
    assert words in story["message"]
    assert story["rootCause"]["replica"] == replica
    assert advice in story["nextStep"]
    assert "raise backoffLimit" not in story["nextStep"]
    assert words != KEY_ERROR or any(KEY_ERROR in line for line in story["log"]["lines"])


@pytest.mark.parametrize(
    ("case", "words"), [("checkpoint-on-sigterm", "step 3"), ("mpi-drained", "started\nstarted")]
)
def test_a_job_that_loses_a_worker_runs_again_free(api, submit, case, words):
    job = submit(case)

    def training(but=None):
        [lead] = (pod for name, pod in api.children(job).items() if "worker" not in name)
        return uid_of(lead) != but and words in log_so_far(api, name_of(lead)) and uid_of(lead)

    first = eventually(training, TIMEOUT, interval=0.5)
    api.delete(existing(api, f"{case}-worker-0"))

    eventually(lambda: training(but=first), TIMEOUT, interval=0.5)
    assert "Succeeded" not in states(api, job)
    assert not any(each["charged"] for each in restarts(api, job)[1])


def test_error_with_restarts(api, submit, explained):
    job = submit("error-with-restarts")
    eventually(lambda: KEY_ERROR in restarts(api, job)[1][0]["cause"], TIMEOUT)

    story = explained(job)
    assert story["firstFailure"].startswith("worker-1 (rank 2)")
    assert "restart-scope" not in story["nextStep"], "ranks restart together by themselves"


def test_fails_once(api, submit):
    succeeds(api, submit("fails-once", restart_scope="job"))


def test_hang(api, submit):
    message = api.wait_for(submit("hang"), "Blocked", "NoProgress", timeout=TIMEOUT)["message"]
    assert "rank 2 step 9" in message


def test_slow_rank(api, submit):
    job = submit("slow-rank")
    eventually(lambda: "step 18" in log_so_far(api, "slow-rank-master-0"), TIMEOUT, interval=1)
    assert states(api, job) == ["Created", "Running"]


def test_worker_fails_last(api, submit, explained):
    job = submit("worker-fails-last")
    succeeds(api, job)
    eventually(
        lambda: "worker-0" in explained(job)["message"] and "code 1" in explained(job)["message"]
    )
    assert "Check that the result is whole" in explained(job)["nextStep"]
