"""What a job shows while it waits in Kueue, or for room in a ResourceQuota."""

import msgspec
import pytest

from controller.api import labels
from controller.api.cause import Hint
from controller.api.cluster import Quota, Workload
from controller.quota.allocation import QuotaView, Rank
from tests.support.jobs import pytorch, role
from tests.support.observations import (
    condition,
    created,
    message,
    parsed,
    plan_for,
    shown,
    status_of,
    stored,
)

NOT_ADMITTED = "Blocked/NotAdmitted"


def workload(*conditions, active=True):
    status = {"conditions": conditions}
    document = {"metadata": {"name": "w"}, "spec": {"active": active}, "status": status}
    return msgspec.convert(document, Workload)


def unreserved(reason):
    return workload(condition("QuotaReserved", "False", reason=reason, message="no room"))


IN_KUEUE = {
    "Kueue is not installed": (None, "Suspended", None),
    "but has no Workload": ([], NOT_ADMITTED, Hint.NO_WORKLOAD),
    "Kueue has yet to consider Workload w": ([workload()], "Suspended", None),
    "Workload w waits in Kueue (Pending)": ([unreserved("Pending")], "Suspended", None),
    "Workload w cannot be admitted": ([unreserved("Inadmissible")], NOT_ADMITTED, None),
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


@pytest.mark.parametrize(
    ("used", "state", "rank", "pods"),
    [(1, "Created", Rank.STARTING, 3), (2, "Blocked/QuotaExceeded", Rank.WAITING, 0)],
)
def test_under_a_quota_a_job_gets_all_of_its_pods_or_none(used, state, rank, pods):
    status = {"hard": {"pods": "4"}, "used": {"pods": str(used)}}
    quota = msgspec.convert({"metadata": {"name": "q"}, "status": status}, Quota)

    plan = plan_for(pytorch(roles={"Worker": role(3)}), quota=QuotaView([quota]))

    assert (shown(plan), plan.demand.rank, len(created(plan))) == (state, rank, pods)
