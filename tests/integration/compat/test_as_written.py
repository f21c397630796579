"""Manifests as people write them, sent by kubectl: each runs, or is told why not."""

import json

import pytest

from tests.support.lifecycle import existing, name_of
from tests.support.outcomes import wait_until_running

TEMPLATE = """\
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {metadata}
spec:
  {spec}
  pytorchReplicaSpecs:
    {master}:
      template:
        {template}
        spec:
          {pod}
          containers:
          - name: pytorch
            image: example.test/train:1
            {container}
    {more}
"""
PLAIN = dict.fromkeys(("spec", "template", "pod", "container", "more"), "") | {"master": "Master"}

RUN = {
    "plain": {},
    "lower-case": {"master": "master"},
    "upper-case": {"master": "MASTER"},
    "bare-quantity": {"container": "resources: {limits: {cpu: 1}}"},
    "fractional-quantity": {"container": "resources: {limits: {cpu: 0.5}}"},
    "null-policy": {"spec": "runPolicy:"},
    "empty-policy": {"spec": "runPolicy: {}"},
    "null-role": {"more": "Worker:"},
    "null-metadata": {"template": "metadata:"},
    "go-metadata": {"template": "metadata: {creationTimestamp: null}"},
    "null-sections": {"container": "env:", "pod": "volumes:"},
    "empty-sections": {"container": "ports: []", "pod": "nodeSelector: {}"},
    "generated": {"metadata": "{generateName: generated-}"},
    "host-network": {"pod": "hostNetwork: true"},
}


@pytest.fixture
def submit(cluster, namespace):
    def create(name, check=True, **parts):
        text = TEMPLATE.format(**{**PLAIN, "metadata": f"{{name: {name}}}", **parts})
        arguments = ("create", f"-n={namespace}", "-o=json", "-f=-")
        result = cluster.kubectl(*arguments, stdin=text, check=check)
        return json.loads(result.stdout) if check else result.stderr

    return create


def test_harmless_variations_run(api, controller, submit):
    jobs = {name: submit(name, **parts) for name, parts in RUN.items()}

    for job in jobs.values():
        wait_until_running(api, job, 1)
        assert list(api.refresh(job)["status"]["replicaStatuses"]) == ["Master"], name_of(job)

    def pod(name):
        return existing(api, f"{name_of(jobs[name])}-master-0")["spec"]

    assert pod("bare-quantity")["containers"][0]["resources"]["limits"] == {"cpu": "1"}
    assert pod("fractional-quantity")["containers"][0]["resources"]["limits"] == {"cpu": "500m"}
    assert pod("host-network")["dnsPolicy"] == "ClusterFirstWithHostNet"


def test_mistakes_are_named(api, controller, submit):
    unknown_role = submit("role", master="Chief")
    too_new = submit("new", pod="fieldOfTheFuture: 1")

    assert "Chief: is not a replica type" in api.wait_for(unknown_role, "Failed")["message"]
    # It is passed on, so an API server that knows the field would take it.
    assert "fieldOfTheFuture" in api.wait_for(too_new, "Failed", "PodRejected")["message"]
    assert "Worker.template" in submit("empty-role", check=False, more="Worker: {}")
    assert "nprocPerNode" in submit("number", check=False, spec="nprocPerNode: 2")
