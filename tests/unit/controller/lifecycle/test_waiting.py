"""What a job shows while it waits in Kueue, or for room in a ResourceQuota."""

import msgspec
import pytest

from controller.api import labels
from controller.api.cause import Hint
from controller.api.cluster import Quota, Workload
from controller.quota.allocation import QuotaView, Rank
from controller.views.summary import summarize
from tests.support.jobs import mpi, pytorch, role
from tests.support.observations import (
    at,
    condition,
    created,
    message,
    parsed,
    plan_for,
    shown,
    stamp,
    status_of,
    stored,
)

NOT_ADMITTED = "Blocked/NotAdmitted"
TOO_LARGE = "insufficient quota for cpu in flavor a, request (9) > maximum capacity (4)"


def workload(*conditions, active=True):
    status = {"conditions": conditions}
    document = {"metadata": {"name": "w"}, "spec": {"active": active}, "status": status}
    return msgspec.convert(document, Workload)


def unreserved(reason, words="no room"):
    return workload(condition("QuotaReserved", "False", reason=reason, message=words))


IN_KUEUE = {
    "Kueue is not installed": (None, "Suspended", None),
    "but has no Workload": ([], NOT_ADMITTED, Hint.NO_WORKLOAD),
    "Kueue has yet to consider Workload w": ([workload()], "Suspended", None),
    "Workload w waits in Kueue (Pending)": ([unreserved("Pending")], "Suspended", None),
    "Workload w cannot be admitted": ([unreserved("Inadmissible")], NOT_ADMITTED, None),
    **{
        f"cannot be admitted ({reason})": ([unreserved(reason)], NOT_ADMITTED, None)
        for reason in ("ExceedsMaxQuota", "Misconfigured", "Suspended", "DRAResourcesUnresolved")
    },
    # One flavor is too small, and Kueue has chosen another.
    **{
        f"waits in Kueue ({reason})": ([unreserved(reason, TOO_LARGE)], "Suspended", None)
        for reason in ("WaitingForQuota", "WaitingForPreemptedWorkloads", "TopologyPlacementFailed")
    },
    "Workload w is deactivated": ([workload(active=False)], NOT_ADMITTED, Hint.DEACTIVATED),
    "but has not resumed the job": (
        [workload(condition("QuotaReserved"), condition("Admitted"))],
        NOT_ADMITTED,
        Hint.NOT_RESUMED,
    ),
}


@pytest.mark.parametrize("words", IN_KUEUE)
def test_a_job_in_kueue_is_blocked_only_if_waiting_cannot_help(words):
    workloads, state, hint = IN_KUEUE[words]
    document = pytorch(policy={"suspend": True})
    document["metadata"]["labels"] = {labels.KUEUE_QUEUE: "q"}
    status = status_of()
    status["conditions"].append(condition("Suspended"))
    job = parsed(document, status=status)

    plan = plan_for(job, workloads=workloads, now=600)

    assert (shown(plan), stored(job, plan).hint) == (state, hint)
    assert words in message(plan)


def unsuspended(document, **more_labels):
    document["metadata"]["labels"] = {labels.KUEUE_QUEUE: "q", **more_labels}
    return parsed(document, status=status_of("Running", startTime=stamp(0)))


@pytest.mark.parametrize(
    ("document", "workloads", "words"),
    [
        (pytorch(), [], "integrations.frameworks lacks kubeflow.org/pytorchjob"),
        (pytorch(), None, "Kueue is not installed"),
        (mpi() | {"apiVersion": "kubeflow.org/v1"}, [], "Kueue does not support MPIJob v1"),
    ],
)
def test_a_job_that_kueue_ignores_says_so_once(document, workloads, words):
    job = unsuspended(document)
    early = plan_for(job, workloads=workloads, now=1)
    assert not early.events and early.wake_at == at(30)

    plan = plan_for(job, workloads=workloads, now=30)

    [event], job = plan.events, stored(job, plan)
    assert (event.reason, words in event.message) == ("QueueIgnored", True)
    assert event.message in summarize(job).message
    assert not plan_for(job, workloads=workloads, now=60).events
    assert not plan_for(job, workloads=[workload()], now=60).state.run.warnings


def test_a_job_that_is_admitted_with_its_app_wrapper_needs_no_workload():
    job = unsuspended(pytorch(), **{"workload.codeflare.dev/appwrapper": "w"})

    assert not plan_for(job, workloads=[], now=60).events


@pytest.mark.parametrize(
    ("used", "state", "rank", "pods"),
    [(1, "Created", Rank.STARTING, 3), (2, "Blocked/QuotaExceeded", Rank.WAITING, 0)],
)
def test_under_a_quota_a_job_gets_all_of_its_pods_or_none(used, state, rank, pods):
    status = {"hard": {"pods": "4"}, "used": {"pods": str(used)}}
    quota = msgspec.convert({"metadata": {"name": "q"}, "status": status}, Quota)

    plan = plan_for(pytorch(roles={"Worker": role(3)}), quota=QuotaView([quota]))

    assert (shown(plan), plan.demand.rank, len(created(plan))) == (state, rank, pods)
