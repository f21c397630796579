"""What a tenant writes into a job reaches no metric's labels."""

import pytest

from controller.api.cause import ContainerExit, Outcome, ProgramError, RootCause
from controller.api.history import GpuTime, History, Period, RunState
from controller.api.progress import Progress
from controller.api.state import Settling
from controller.lifecycle import bad_nodes
from controller.lifecycle.replicas import Blame, match_replicas
from controller.lifecycle.restarts.record import update_state
from controller.reconcile.keys import JobKey
from controller.reconcile.usage import UsageCollector
from controller.runtime.metrics import Metrics
from tests.support.jobs import pytorch, recovering, role
from tests.support.observations import (
    at,
    condition,
    parsed,
    pod,
    snapshot,
    stamp,
    status_of,
)

WORKER, ITS_NODE, FORGED = "j-worker-0", "node-1", "forged"


def counted(*pods, departed=(), **state):
    document = recovering(pytorch(roles={"Worker": role(1, "OnFailure")}), restart_scope="job")
    handling = parsed(document).recovery.handling
    job = parsed(document, status=status_of("Running"), ran=True, handling=handling, **state)
    seen = snapshot(job, *pods, departed=departed)
    update = update_state(seen, match_replicas(seen, Blame()), job.state)
    assert bad_nodes.failures_by_node(update)
    return bad_nodes.failures_to_count(seen, update)


def pending(node, root_cause=None):
    exit_ = ContainerExit("pytorch", 3)
    cause = Outcome("Worker", 0, WORKER, node, main_exit=exit_, root_cause=root_cause)
    return {"phase": Settling(cause, at(-1))}


def test_a_stored_failure_blames_only_a_node_that_the_job_runs_on():
    elsewhere = RootCause("worker-0", WORKER, FORGED, ProgramError("GpuFault", "ECC"), at(-5))

    assert counted(pod(WORKER), **pending(ITS_NODE)) == [(ITS_NODE, "Exit")]
    assert counted(pod(WORKER), **pending(FORGED)) == []
    assert counted(pod(WORKER), **pending(ITS_NODE, elsewhere)) == []


@pytest.mark.parametrize(
    ("status", "expected"), [({}, []), ({"startTime": stamp(-50)}, [("named", "NodeLost")])]
)
def test_a_node_that_a_template_names_counts_only_if_its_kubelet_answered(status, expected):
    collected = [condition("DisruptionTarget", reason="DeletionByPodGC")]
    spec = {"nodeName": "named"}
    gone = pod(WORKER, "Failed", conditions=collected, spec=spec, attempt=1, **status)

    assert counted(departed=[gone]) == expected


def test_a_rejected_pod_counts_against_its_node():
    rejected = pod(WORKER, "Failed", reason="UnexpectedAdmissionError", attempt=1)

    assert counted(rejected) == [(ITS_NODE, "UnexpectedAdmissionError")]


def labels_of(collector, name):
    samples = (sample for metric in collector.collect() for sample in metric.samples)
    return [sample.labels for sample in samples if sample.name.startswith(name)]


def test_a_nodes_failures_have_causes_from_a_fixed_set():
    metrics = Metrics()

    for cause in ("GpuFault", "Hung", "UnexpectedAdmissionError", FORGED, "OutOfexample.test/x"):
        metrics.node_failed(ITS_NODE, cause)

    causes = [each["cause"] for each in labels_of(metrics.registry, "trainwarden_node_failures")]
    assert causes == ["GpuFault", "Hung", "UnexpectedAdmissionError", "Other"]


def test_gpu_time_has_causes_from_a_fixed_set():
    usage, key = UsageCollector(), JobKey("PyTorchJob", "ns", "j")
    time = GpuTime(held=1, useful=5, lost={FORGED: 5})
    history = History((Period(at(10**9), RunState.STALLED, FORGED),), gpu_time=time)

    usage.follow(key, GpuTime(), history)
    usage.job_failed(key, FORGED, history, Progress())

    causes = [each["cause"] for each in labels_of(usage, "trainwarden_") if "cause" in each]
    assert causes == ["Other"] * 4


def test_one_tenants_failures_do_not_push_out_anothers():
    usage = UsageCollector()

    usage.job_failed(JobKey("PyTorchJob", "quiet", "j"), "Exit", History(), Progress())
    for number in range(1100):
        usage.job_failed(
            JobKey("PyTorchJob", "noisy", f"j-{number}"), "Exit", History(), Progress()
        )

    shown = {each["job_name"] for each in labels_of(usage, "trainwarden_job_failed")}
    assert (len(shown), {"j", "j-1099"} <= shown, "j-0" in shown) == (1000, True, False)
