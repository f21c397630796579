"""A PyTorchJob's pods and Services are the ones that training-operator makes."""

import pytest

from controller.kube.resources import SERVICES
from tests.support.jobs import IMAGE, env_of, pytorch, role
from tests.support.lifecycle import (
    HOLD,
    LABEL,
    becomes,
    creations,
    event_counts,
    existing,
    let_go,
    uid_of,
)

pytestmark = pytest.mark.quick

PORT = {"name": "pytorchjob-port", "containerPort": 23456, "protocol": "TCP"}

MARKS = {"trainwarden.io/template-digest", "trainwarden.io/world-size"}


def replica_labels(replica_type, index):
    return {
        f"{LABEL}operator-name": "pytorchjob-controller",
        f"{LABEL}job-name": "j",
        f"{LABEL}replica-type": replica_type,
        f"{LABEL}replica-index": str(index),
    }


def test_each_replica_gets_one_pod_and_one_headless_service(api, controller):
    manifest = pytorch()
    manifest["metadata"] |= {"labels": {"of": "job"}, "annotations": {"of": "job"}}
    job = api.create(manifest)

    api.wait_for(job, "Running")
    pods = api.wait_for_pods(job, 3, "Running")

    owner = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "j", "uid": uid_of(job)}
    for replica_type, index in (("master", 0), ("worker", 0), ("worker", 1)):
        name, labels = f"j-{replica_type}-{index}", replica_labels(replica_type, index)
        pod, service = pods[name], existing(api, name, SERVICES)
        lead = {f"{LABEL}job-role": "master"} if replica_type == "master" else {}
        assert pod["metadata"]["labels"] == labels | lead
        assert pod["spec"]["restartPolicy"] == "OnFailure"
        assert pod["spec"]["containers"][0]["ports"] == [PORT]
        assert not {"hostname", "subdomain"} & pod["spec"].keys()
        assert service["metadata"]["labels"] == service["spec"]["selector"] == labels
        assert service["spec"]["clusterIP"] == "None"
        assert "publishNotReadyAddresses" not in service["spec"]
        assert service["spec"]["ports"] == [
            {"name": "pytorchjob-port", "port": 23456, "targetPort": 23456, "protocol": "TCP"}
        ]
        assert "annotations" not in service["metadata"]
        assert pod["metadata"]["annotations"].keys() == MARKS
        for child in (pod, service):
            assert child["metadata"]["ownerReferences"] == [
                {**owner, "controller": True, "blockOwnerDeletion": True}
            ]
    once = dict.fromkeys(pods, 1)
    becomes(lambda: (creations(controller), creations(controller, SERVICES)), (once, once))
    stored = api.refresh(job)
    assert stored["spec"] == job["spec"]
    assert "finalizers" not in stored["metadata"]


def test_the_variables_follow_the_users_own_in_every_ordinary_container(api, controller):
    master = role(container={"ports": [{"name": "pytorchjob-port", "containerPort": 29500}]})
    workers = role(
        2,
        container={"env": [{"name": "RANK", "value": "mine"}]},
        sidecars=[{"name": "proxy", "image": IMAGE}],
        initContainers=[{"name": "fetch", "image": IMAGE}],
    )
    api.create(pytorch(roles={"Master": master, "Worker": workers}, nprocPerNode="4"))

    worker = existing(api, "j-worker-1")

    expected = {
        "PYTHONUNBUFFERED": "1",
        "MASTER_PORT": "29500",
        "PET_MASTER_PORT": "29500",
        "MASTER_ADDR": "j-master-0",
        "PET_MASTER_ADDR": "j-master-0",
        "WORLD_SIZE": "12",
        "RANK": "2",
        "PET_NODE_RANK": "2",
        "PET_NPROC_PER_NODE": "4",
        "PET_NNODES": "3",
    }
    ours = [{"name": name, "value": value} for name, value in expected.items()]
    main, proxy = worker["spec"]["containers"]
    assert main["env"] == [{"name": "RANK", "value": "mine"}, *ours]
    assert proxy["env"] == ours
    assert "ports" not in proxy
    assert not any("env" in each for each in worker["spec"]["initContainers"])
    assert env_of(existing(api, "j-master-0")) == expected | {"RANK": "0", "PET_NODE_RANK": "0"}


def test_without_a_master_worker_0_leads_and_nobody_waits(api, controller):
    job = api.create(pytorch(roles={"Worker": role(2)}))

    pods = api.wait_for_pods(job, 2)

    roles = {name: pod["metadata"]["labels"].get(f"{LABEL}job-role") for name, pod in pods.items()}
    assert roles == {"j-worker-0": "master", "j-worker-1": None}
    for pod in pods.values():
        assert "initContainers" not in pod["spec"]
        assert env_of(pod) == {
            "PYTHONUNBUFFERED": "1",
            "PET_NPROC_PER_NODE": "auto",
            "PET_NNODES": "2",
        }


def test_zero_workers_means_no_worker_at_any_time(api, controller, nodes):
    job = api.create(pytorch(roles={"Master": role(1, "Never"), "Worker": role(0, "Never")}))
    api.wait_for(job, "Running")

    nodes.exit("j-master-0")

    api.wait_for(job, "Succeeded")
    assert env_of(existing(api, "j-master-0"))["WORLD_SIZE"] == "1"
    assert creations(controller) == creations(controller, SERVICES) == {"j-master-0": 1}


def test_workers_wait_for_the_master_after_their_own_init_containers(api, controller):
    workers = role(initContainers=[{"name": "fetch", "image": IMAGE}])
    api.create(pytorch(roles={"Master": role(), "Worker": workers}))

    fetch, wait = existing(api, "j-worker-0")["spec"]["initContainers"]

    assert (fetch["name"], wait["name"]) == ("fetch", "init-pytorch")
    assert (wait["image"], wait["imagePullPolicy"]) == ("alpine:3.10", "IfNotPresent")
    assert wait["resources"] == {
        "requests": {"cpu": "50m", "memory": "10Mi"},
        "limits": {"cpu": "100m", "memory": "20Mi"},
    }
    assert "initContainers" not in existing(api, "j-master-0")["spec"]


def test_the_waits_image_and_resources_are_configurable(api, start_controller):
    start_controller(
        "--pytorch-init-container-image=busybox:1.37",
        "--pytorch-init-container-requests=cpu=1m",
        "--pytorch-init-container-limits=cpu=1,memory=64Mi",
    )
    api.create(pytorch())

    [wait] = existing(api, "j-worker-0")["spec"]["initContainers"]

    assert wait["image"] == "busybox:1.37"
    assert wait["resources"]["requests"]["cpu"] == "1m"
    assert wait["resources"]["limits"] == {"cpu": "1", "memory": "64Mi"}


def test_a_pod_keeps_its_templates_metadata_but_not_its_name_or_restart_policy(api, controller):
    master = role(1, "ExitCode", restartPolicy="Always")
    master["template"]["metadata"] = {
        "name": "ignored",
        "namespace": "ignored",
        "labels": {"team": "vision", f"{LABEL}replica-index": "7"},
        "annotations": {"note": "kept"},
        "finalizers": [HOLD],
    }
    job = api.create(pytorch(roles={"Master": master}))

    pod = existing(api, "j-master-0")

    assert pod["metadata"]["labels"] == {
        **replica_labels("master", 0),
        f"{LABEL}job-role": "master",
        "team": "vision",
    }
    assert pod["metadata"]["annotations"].keys() == {"note", *MARKS}
    assert pod["metadata"]["annotations"]["note"] == "kept"
    assert pod["metadata"]["finalizers"] == [HOLD]
    assert pod["spec"]["restartPolicy"] == "Never"
    becomes(lambda: event_counts(api, job).get("SetPodTemplateRestartPolicy"), 1)
    let_go(api, pod)


def test_any_ports_that_a_container_may_have_make_a_valid_service(api, controller):
    cases = {
        "unnamed": ([{"containerPort": 8080}, {"containerPort": 8081}], {8080, 8081, 23456}),
        "same-number": ([{"containerPort": 23456}], {23456}),
        "other-name": ([{"name": "dist", "containerPort": 23456}], {23456}),
        "udp-too": ([{"containerPort": 23456, "protocol": "UDP"}], {23456}),
    }
    for name, (ports, _) in cases.items():
        api.create(pytorch(name, {"Master": role(container={"ports": ports})}))

    for name, (_, numbers) in cases.items():
        service = existing(api, f"{name}-master-0", SERVICES)
        assert {port["port"] for port in service["spec"]["ports"]} == numbers
        assert env_of(existing(api, f"{name}-master-0"))["MASTER_PORT"] == "23456"
