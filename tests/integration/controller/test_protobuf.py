"""A list of pods reads the same as protobuf and as JSON, in every field that is cached."""

import msgspec
import pytest

from controller.api import labels
from controller.api.field_numbers import OF_PODS
from controller.api.objects import Annotations, Labels
from controller.api.pod import Pod
from controller.kube.protobuf import MAGIC, MEDIA_TYPE, ProtobufDecoder
from controller.kube.resources import PODS
from controller.kube.source import SourceDecoder
from localcluster import Cluster, Nodes
from tests.support.admission import pod
from tests.support.api import Api
from tests.support.jobs import IMAGE
from tests.support.tiers import needed_by

pytestmark = pytest.mark.alone

GPU = "nvidia.com/gpu"


def at(second):
    return f"2026-01-01T00:00:{second:02}Z"


def keys_of(struct):
    return {each.encode_name: each.name for each in msgspec.structs.fields(struct)}


def status_of(name, **states):
    return {
        "name": name,
        "image": IMAGE,
        "imageID": "",
        "ready": False,
        "restartCount": 0,
        **states,
    }


def full_pod():
    document = pod(
        "full",
        initContainers=[{"name": "sidecar", "image": IMAGE, "restartPolicy": "Always"}],
        resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "gpus"}],
        nodeName="node",
        schedulerName="volcano",
        restartPolicy="OnFailure",
        activeDeadlineSeconds=2**31 - 1,
        terminationGracePeriodSeconds=7,
    )
    document["spec"]["containers"][0]["resources"] = {"limits": {GPU: 1}}
    owner = {"apiVersion": "v1", "kind": "Thing", "name": "owner", "uid": "1", "controller": True}
    document["metadata"] |= {
        "labels": {**keys_of(Labels), "other": "label"},
        "annotations": {**keys_of(Annotations), "other": "annotation"},
        "finalizers": ["example.test/one", "example.test/two"],
        "ownerReferences": [owner],
    }
    return document


EXIT = {
    "exitCode": -9,
    "reason": "Error",
    "message": "é\0\n",
    "startedAt": at(1),
    "finishedAt": at(2),
}
FULL_STATUS = {
    "phase": "Running",
    "observedGeneration": 1,
    "startTime": at(3),
    "reason": "Why",
    "message": "in words",
    "conditions": [
        {
            "type": "Ready",
            "status": "False",
            "reason": "R",
            "message": "m",
            "lastTransitionTime": at(4),
            "lastProbeTime": at(5),
        },
        {"type": "Undated", "status": "True"},
    ],
    "initContainerStatuses": [status_of("sidecar", state={"running": {"startedAt": at(6)}})],
    "containerStatuses": [
        status_of(
            "main",
            restartCount=3,
            state={"waiting": {"reason": "CrashLoopBackOff", "message": "back-off"}},
            lastState={"terminated": EXIT},
            allocatedResourcesStatus=[
                {"name": GPU, "resources": [{"resourceID": "GPU-0", "health": "Unhealthy"}]}
            ],
        )
    ],
    "resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "claim"}],
}


def fields_that_are_set(value):
    if isinstance(value, tuple):
        return set().union(*map(fields_that_are_set, value))
    if not isinstance(value, msgspec.Struct):
        return set()
    found = set()
    for field in msgspec.structs.fields(value):
        if (item := getattr(value, field.name)) != field.default:
            found |= {(type(value), field.encode_name), *fields_that_are_set(item)}
    return found


def test_both_forms_give_the_same_pods():
    # Of its own, since no other program may change these pods between the two lists.
    with (
        needed_by("integration"),
        Cluster(Nodes.NONE, controllers=()) as cluster,
        Api(cluster.kubeconfig, "default") as api,
    ):
        full = api.create(full_pod())
        api.patch(full, {"status": FULL_STATUS}, subresource="status")
        api.delete(full)
        bare = pod("bare", terminationGracePeriodSeconds=0)
        bare["metadata"]["labels"] = {labels.JOB_NAME: ""}
        api.create(bare)
        api.create(pod("later"))

        def listed(accept):
            query = {"limit": 2}
            return api.client.request("GET", PODS.path("default"), query=query, accept=accept)

        as_json, as_protobuf = listed(None), listed(MEDIA_TYPE)

    assert as_protobuf.startswith(MAGIC)
    expected = SourceDecoder(Pod, "pods").page(as_json)
    page = ProtobufDecoder(Pod, OF_PODS).page(as_protobuf)
    assert page.items == expected.items
    assert page.continue_token and page.resource_version.isdecimal()
    # So that a wrong number cannot hide behind a field that this pod lacks.
    numbered = {(type_, name) for type_, each in OF_PODS.items() for name in each if each[name]}
    assert numbered <= fields_that_are_set(page.items[1])
