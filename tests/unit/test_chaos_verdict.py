"""The chaos run's checks for double runs, on histories that are too rare to wait for."""

import msgspec
import pytest

from controller.api import labels
from tests.support.chaos.verdict import created_too_often, out_of_turn, overlapping
from tests.support.chaos.witness import Pod
from tests.support.chaos.workload import Case
from tests.support.jobs import pytorch


def audit_log(*entries):
    return [
        {
            "requestReceivedTimestamp": position,
            "requestURI": f"/{resource}",
            "user": {"username": user},
            "verb": verb,
            "objectRef": {"namespace": "ns", "resource": resource, "name": name},
            "responseStatus": {"code": code},
        }
        for position, (user, verb, resource, name, code) in enumerate(entries)
    ]


@pytest.mark.parametrize(("answer", "repeated"), [(201, ["j-master-0"]), (409, [])])
def test_a_deposed_leaders_late_create_is_a_double_run_if_it_is_accepted(answer, repeated):
    requests = audit_log(
        ("deposed", "update", "leases", "lock", 200),
        ("next", "update", "leases", "lock", 200),
        ("next", "create", "pods", "j-master-0", 201),
        ("deposed", "create", "pods", "j-master-0", answer),
    )
    case = Case(pytorch(), "PyTorchJobSucceeded", {"": 1}, "Master")

    assert out_of_turn(requests) == requests[-1:]
    assert created_too_often(requests, [case]) == repeated


def version(revision, name, attempt, run, restarts):
    annotations = {labels.ATTEMPT: str(attempt), labels.ATTEMPT_RUN: str(run)}
    metadata = {"namespace": "ns", "name": name, "uid": name, "resourceVersion": str(revision)}
    status = {"containerStatuses": [{"state": {"running": {}}, "restartCount": restarts}]}
    pod = {"metadata": metadata | {"annotations": annotations}, "status": status}
    return msgspec.convert(pod, Pod)


@pytest.mark.parametrize(
    ("revision", "restarts", "found"),
    [(11, 0, {"slow"}), (9, 0, set()), (11, 1, set())],
    ids=["still runs", "was only seen late", "waits at the gate"],
)
def test_attempts_overlap_if_a_pod_runs_one_after_the_next_was_given(revision, restarts, found):
    versions = [version(10, "fast", 2, 1, 1), version(revision, "slow", 1, 0, restarts)]
    assert overlapping(versions) == found
