"""A TrainJob's PodGroup for KAI Scheduler, on a real API server. The test plays KAI."""

import json

import pytest

from controller.kube.resources import KAI_POD_GROUPS
from tests.support.lifecycle import becomes, existing, uid_of
from tests.support.trainjobs import runtime, submit, trainer

pytestmark = pytest.mark.alone  # It installs a CRD.


@pytest.fixture
def kai_crd(cluster):
    name = f"{KAI_POD_GROUPS.plural}.{KAI_POD_GROUPS.group}"
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": KAI_POD_GROUPS.version, "served": True, "storage": True}
    spec = {
        "group": KAI_POD_GROUPS.group,
        "scope": "Namespaced",
        "names": {"plural": KAI_POD_GROUPS.plural, "kind": KAI_POD_GROUPS.kind},
        "versions": [
            version | {"schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}}}
        ],
    }
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    cluster.install_crds(json.dumps(head | {"metadata": {"name": name}, "spec": spec}))
    yield
    cluster.kubectl("delete", "crd", name)


def test_a_wait_has_kais_reason_and_the_group_goes_with_a_suspension(kai_crd, api, controller):
    job = submit(api, runtime(trainer(pod={"schedulerName": "kai-scheduler"})))

    group = existing(api, "j", KAI_POD_GROUPS)
    spec = {key: value for key, value in group["spec"].items() if value}
    assert spec == {"minMember": 2, "queue": "default-queue", "priorityClassName": "train"}
    assert group["metadata"]["ownerReferences"][0]["uid"] == uid_of(job)
    for pod in api.wait_for_pods(job, 2).values():
        annotations = pod["metadata"]["annotations"]
        assert annotations["pod-group-name"] == "j"
        assert annotations["kai.scheduler/skip-podgrouper"] == "true"

    why = {"type": "UnschedulableOnNodePool", "status": "True", "message": "OverLimit: 8 GPUs"}
    api.patch(group, {"status": {"schedulingConditions": [why]}}, "status")
    message = api.wait_for(job, "Blocked", "GangNotAdmitted")["message"]
    assert "waits in KAI's queue default-queue: OverLimit: 8 GPUs" in message

    api.patch(job, {"metadata": {"labels": {"kai.scheduler/queue": "larger"}}})
    becomes(lambda: api.refresh(group)["spec"]["queue"], "larger")
    api.patch(job, {"spec": {"suspend": True}})
    becomes(lambda: api.refresh(group), None)
