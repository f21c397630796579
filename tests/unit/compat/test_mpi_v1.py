"""The files and pods of an MPIJob v1."""

import json
import subprocess
import sys

import pytest

from controller.api.roles import ReplicaIndexes
from tests.support.jobs import env_of, role
from tests.support.kinds import mpi_v1, parsed, pod_of, roles

GPU = {"resources": {"limits": {"nvidia.com/gpu": 1}}}


def files(document, running=()):
    job = parsed(document)
    attachments = job.kind.attachments(job, ReplicaIndexes({"Worker": running}))
    return next(each.content["data"] for each in attachments if each.name == "j-config")


def test_the_hostfile_has_all_workers_and_discovery_the_running_ones_sorted_as_text():
    data = files(mpi_v1("j", roles(Launcher=1, Worker=11), slotsPerWorker=4), [2, 10])
    assert data["hostfile"] == "".join(f"j-worker-{index} slots=4\n" for index in range(11))
    assert data["discover_hosts.sh"] == "#!/bin/sh\necho j-worker-10:4\necho j-worker-2:4"


def test_a_launcher_with_a_gpu_is_the_first_host_and_sees_its_devices():
    job = mpi_v1("j", {"Launcher": role(container=GPU), "Worker": role()})
    data = files(job, [0])
    assert data["hostfile"] == "j-launcher slots=1\nj-worker-0 slots=1\n"
    assert data["discover_hosts.sh"] == "#!/bin/sh\necho j-launcher:1\n\necho j-worker-0:1"
    assert "NVIDIA_VISIBLE_DEVICES" not in env_of(pod_of(job, "Launcher"))


@pytest.mark.parametrize(
    ("main", "flags"), [(None, []), ("trainer", ["--container", "trainer"])], ids=["any", "named"]
)
def test_the_agent_runs_its_arguments_as_one_command_line_in_the_pod(tmp_path, main, flags):
    kubectl = f"{sys.executable} -S -c 'import json, sys; print(json.dumps(sys.argv[1:]))'"
    script = files(mpi_v1(mainContainer=main))["kubexec.sh"].replace("/opt/kube/kubectl", kubectl)
    command = ["sh", "-c", script, "kubexec.sh", "j-worker-1", "orted", "-x", '"a b"', "*"]
    called = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    line = 'orted -x "a b" *'
    assert json.loads(called) == ["exec", "j-worker-1", *flags, "--", "/bin/sh", "-c", line]


def test_a_users_own_intel_bootstrap_stands():
    own = {"env": [{"name": "I_MPI_HYDRA_BOOTSTRAP", "value": "ssh"}]}
    env = env_of(pod_of(mpi_v1("j", {"Launcher": role(container=own)}), "Launcher"))
    assert env["I_MPI_HYDRA_BOOTSTRAP"] == "ssh"
    assert env["I_MPI_HYDRA_BOOTSTRAP_EXEC"] == "/etc/mpi/kubexec.sh"


def test_a_workers_own_command_stands():
    job = mpi_v1("j", {"Launcher": role(), "Worker": role(command="serve")})
    [container] = pod_of(job, "Worker")["spec"]["containers"]
    assert (container["command"], container.get("args")) == (["sh", "-c", "serve"], None)


def test_kubectl_is_delivered_last_from_the_chosen_image():
    job = mpi_v1("j", {"Launcher": role(initContainers=[{"name": "own", "image": "own"}])})
    spec = pod_of(job, "Launcher", kubectl_delivery_image="mirror/kubectl")["spec"]
    assert [each["image"] for each in spec["initContainers"]] == ["own", "mirror/kubectl"]


@pytest.mark.parametrize(
    ("spec", "policy"),
    [
        ({}, "None"),
        ({"cleanPodPolicy": "All"}, "All"),
        ({"cleanPodPolicy": "All", "policy": {"cleanPodPolicy": "Running"}}, "Running"),
    ],
)
def test_the_run_policy_beats_the_older_clean_pod_policy(spec, policy):
    assert parsed(mpi_v1(**spec)).policy.clean_pod_policy == policy
