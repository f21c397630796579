"""Kubeflow's operators are noticed while they run, and only then."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.jobs import IMAGE
from tests.support.waiting import eventually

pytestmark = pytest.mark.alone  # Every controller in the cluster would warn of these.


def lease(name, age):
    renewed = (datetime.now(UTC) - age).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    return {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": name},
        "spec": {"holderIdentity": "host_1", "leaseDurationSeconds": 600, "renewTime": renewed},
    }


def deployment(name, replicas):
    labels = {"app": name}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": IMAGE}]}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": pod},
    }


def test_a_held_lease_and_a_ready_deployment_are_warned_of(api, namespace, start_controller):
    api.create(lease("1ca428e5.training-operator.kubeflow.org", timedelta(hours=1)))
    api.create(lease("mpi-operator", timedelta()))
    api.create(deployment("training-operator", 0))
    running = api.create(deployment("mpi-operator", 1))
    eventually(lambda: api.refresh(running)["status"].get("readyReplicas"))

    controller = start_controller("-alsologtostderr")

    def warnings():
        found = [
            each["found"] for each in controller.records() if namespace in each.get("found", "")
        ]
        return found if len(found) > 1 else None

    assert eventually(warnings) == [
        f"Lease {namespace}/mpi-operator",
        f"Deployment {namespace}/mpi-operator",
    ]
    assert "--alsologtostderr" in [each.get("flag") for each in controller.records()]
