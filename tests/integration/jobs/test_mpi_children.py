"""An MPIJob's children are the ones that mpi-operator makes."""

from base64 import b64decode

import pytest
from cryptography.hazmat.primitives import serialization

from controller.kube.resources import BATCH_JOBS, CONFIG_MAPS, SECRETS, SERVICES
from tests.support.jobs import IMAGE, env_of, mpi, role
from tests.support.lifecycle import (
    LABEL,
    becomes,
    creations,
    existing,
    launcher_job,
    name_of,
    running_launcher,
    uid_of,
    wait_for_pass,
)

pytestmark = pytest.mark.quick

OURS = {f"{LABEL}operator-name": "mpi-operator", f"{LABEL}job-name": "j"}
NO_GPUS = {"NVIDIA_VISIBLE_DEVICES": "", "NVIDIA_DRIVER_CAPABILITIES": ""}
SSH_ARGUMENTS = "-o ConnectionAttempts=10"
KEY_FILES = [
    {"key": "ssh-privatekey", "path": "id_rsa"},
    {"key": "ssh-publickey", "path": "id_rsa.pub"},
    {"key": "ssh-publickey", "path": "authorized_keys"},
]


def files(api, job):
    return existing(api, f"{name_of(job)}-config", CONFIG_MAPS)["data"]


def mounts(pod, container=0):
    """By path, the source of each volume that is not the service account's."""
    sources = {volume.pop("name"): volume for volume in map(dict, pod["spec"]["volumes"])}
    return {
        mount["mountPath"]: sources[mount["name"]]
        for mount in pod["spec"]["containers"][container].get("volumeMounts", [])
        if not mount["name"].startswith("kube-api-access")
    }


def test_a_job_gets_a_service_host_files_keys_workers_and_a_launcher_job(api, controller):
    policy = {"backoffLimit": 3, "activeDeadlineSeconds": 900, "ttlSecondsAfterFinished": 900}
    job = api.create(mpi(policy=policy))

    api.wait_for(job, "Running")

    names = {SERVICES: "j", CONFIG_MAPS: "j-config", SECRETS: "j-ssh", BATCH_JOBS: "j-launcher"}
    children = {resource: api.get(resource, name) for resource, name in names.items()}
    owner = {
        "apiVersion": "kubeflow.org/v2beta1",
        "kind": "MPIJob",
        "name": "j",
        "uid": uid_of(job),
        "controller": True,
        "blockOwnerDeletion": True,
    }
    for resource, child in children.items():
        assert child["metadata"]["labels"] == {"app": "j", **OURS}
        assert child["metadata"]["ownerReferences"] == [owner]
        assert creations(controller, resource) == {names[resource]: 1}
    assert existing(api, "j-worker-0")["metadata"]["ownerReferences"] == [owner]
    assert creations(controller) == {"j-worker-0": 1, "j-worker-1": 1}

    service = children[SERVICES]["spec"]
    assert (service["clusterIP"], service["selector"]) == ("None", OURS)
    assert not {"ports", "publishNotReadyAddresses"} & service.keys()

    launcher = children[BATCH_JOBS]["spec"]
    assert launcher["backoffLimit"] == 0
    # A Job that met its own deadline would delete the launcher's log.
    assert "activeDeadlineSeconds" not in launcher
    assert (launcher["podReplacementPolicy"], launcher["suspend"]) == ("Failed", False)
    # A Job that vanished before we saw its result would be run again.
    assert "ttlSecondsAfterFinished" not in launcher


def test_each_job_has_its_own_p521_key_pair(api, controller):
    public_keys = set()
    for name in ("a", "b"):
        api.create(mpi(name))

        secret = existing(api, f"{name}-ssh", SECRETS)

        assert secret["type"] == "kubernetes.io/ssh-auth"
        assert secret["data"].keys() == {"ssh-privatekey", "ssh-publickey"}
        private, public = (b64decode(secret["data"][f"ssh-{k}key"]) for k in ("private", "public"))
        assert private.startswith(b"-----BEGIN EC PRIVATE KEY-----")
        key = serialization.load_pem_private_key(private, password=None)
        assert key.public_key() == serialization.load_ssh_public_key(public)
        assert public.split(b" ")[0::2] == [b"ecdsa-sha2-nistp521"]
        assert public.endswith(b"\n")
        public_keys.add(public)
    assert len(public_keys) == 2


def test_workers_run_sshd_and_the_launcher_gets_the_host_files(api, controller, namespace):
    workers = role(2, sidecars=[{"name": "proxy", "image": IMAGE}], dnsConfig={"searches": ["a.b"]})
    job = api.create(mpi(roles={"Launcher": role(), "Worker": workers}))

    worker, launcher = existing(api, "j-worker-1"), running_launcher(api, job)

    keys = {"secret": {"secretName": "j-ssh", "items": KEY_FILES, "defaultMode": 0o600}}
    assert worker["metadata"]["labels"] == {
        **OURS,
        f"{LABEL}job-role": "worker",
        f"{LABEL}replica-index": "1",
    }
    spec = worker["spec"]
    assert (spec["hostname"], spec["subdomain"]) == ("j-worker-1", "j")
    assert spec["restartPolicy"] == "Never"
    assert spec["dnsConfig"]["searches"] == ["a.b", f"j.{namespace}.svc.cluster.local"]
    assert spec["containers"][0]["command"] == ["/usr/sbin/sshd", "-De"]
    assert "initContainers" not in spec
    assert env_of(worker) == {"K_MPI_JOB_ROLE": "worker"}
    assert mounts(worker) == {"/root/.ssh": keys}
    assert (env_of(worker, 1), mounts(worker, 1)) == ({}, {})
    assert "command" not in spec["containers"][1]

    labels = {k: v for k, v in launcher["metadata"]["labels"].items() if k.startswith(LABEL)}
    assert labels == {**OURS, f"{LABEL}job-role": "launcher"}
    spec = launcher["spec"]
    assert (spec["hostname"], spec["subdomain"]) == ("j-launcher", "j")
    assert spec["restartPolicy"] == "Never"
    assert "dnsConfig" not in spec
    assert "command" not in spec["containers"][0]
    assert mounts(launcher).keys() == {"/root/.ssh", "/etc/mpi"}
    assert mounts(launcher)["/root/.ssh"] == keys
    assert mounts(launcher)["/etc/mpi"]["configMap"]["items"] == [
        {"key": "hostfile", "path": "hostfile", "mode": 0o444},
        {"key": "discover_hosts.sh", "path": "discover_hosts.sh", "mode": 0o555},
    ]


def test_a_workers_own_arguments_key_path_and_host_network_are_respected(api, controller):
    workers = role(container={"args": ["serve"]}, hostNetwork=True)
    api.create(mpi(roles={"Launcher": role(), "Worker": workers}, sshAuthMountPath="/home/u/.ssh"))

    worker = existing(api, "j-worker-0")

    assert "command" not in worker["spec"]["containers"][0]
    assert worker["spec"]["dnsPolicy"] == "ClusterFirstWithHostNet"
    assert mounts(worker)["/home/u/.ssh"]["secret"]["defaultMode"] == 0o644


def test_each_implementation_gets_its_hostfile_and_variables(api, controller, namespace):
    expected = {
        "OpenMPI": (
            " slots=4",
            {
                "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
                "OMPI_MCA_orte_default_hostfile": "/etc/mpi/hostfile",
                "OMPI_MCA_plm_rsh_args": SSH_ARGUMENTS,
                "OMPI_MCA_orte_set_default_slots": "4",
                "PRTE_MCA_prte_default_hostfile": "/etc/mpi/hostfile",
                "PRTE_MCA_plm_ssh_args": SSH_ARGUMENTS,
            },
        ),
        "Intel": (
            ":4",
            {
                "I_MPI_HYDRA_HOST_FILE": "/etc/mpi/hostfile",
                "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS": SSH_ARGUMENTS,
                "I_MPI_PERHOST": "4",
            },
        ),
        "MPICH": (
            ":4",
            {"HYDRA_HOST_FILE": "/etc/mpi/hostfile", "HYDRA_LAUNCH_EXTRA_ARGS": SSH_ARGUMENTS},
        ),
    }
    for implementation, (slots, variables) in expected.items():
        name = implementation.lower()
        job = api.create(mpi(name, mpiImplementation=implementation, slotsPerWorker=4))

        template = launcher_job(api, job)["spec"]["template"]

        in_order = {"K_MPI_JOB_ROLE": "launcher", **variables, **NO_GPUS}
        assert list(env_of(template).items()) == list(in_order.items())
        assert files(api, job)["hostfile"] == "".join(
            f"{name}-worker-{index}.{name}.{namespace}.svc{slots}\n" for index in (0, 1)
        )


def test_discovery_lists_only_the_jobs_own_running_workers(api, controller, nodes, namespace):
    job = api.create(mpi(roles={"Launcher": role(), "Worker": role(11, script="pending")}))
    assert files(api, job)["discover_hosts.sh"] == "#!/bin/sh\n"
    lookalike = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "j-worker-11", "labels": {**OURS, f"{LABEL}job-role": "worker"}},
        "spec": {"containers": [{"name": "main", "image": IMAGE}]},
    }
    api.create(lookalike)

    for index in (11, 2, 10):
        nodes.start(f"j-worker-{index}")

    hosts = "".join(f"echo j-worker-{index}.j.{namespace}.svc\n" for index in (10, 2))
    becomes(lambda: files(api, job)["discover_hosts.sh"], f"#!/bin/sh\n{hosts}")
    assert len(files(api, job)["hostfile"].splitlines()) == 11
    assert controller.requests("delete", "pods") == []


def test_a_launcher_that_is_a_worker_comes_first_and_keeps_its_gpus(api, controller, namespace):
    job = api.create(mpi(roles={"Launcher": role(), "Worker": role()}, runLauncherAsWorker=True))

    launcher, worker = running_launcher(api, job), existing(api, "j-worker-0")

    indexes = [pod["metadata"]["labels"][f"{LABEL}replica-index"] for pod in (launcher, worker)]
    assert indexes == ["0", "1"]
    assert not NO_GPUS.keys() & env_of(launcher).keys()
    assert api.get(SERVICES, "j")["spec"]["publishNotReadyAddresses"] is True
    first, second = (f"{host}.j.{namespace}.svc" for host in ("j-launcher", "j-worker-0"))
    becomes(
        lambda: files(api, job),
        {
            "hostfile": f"{first} slots=1\n{second} slots=1\n",
            "discover_hosts.sh": f"#!/bin/sh\necho {first}\necho {second}\n",
        },
    )


def test_a_launcher_may_run_without_workers(api, controller, nodes):
    job = api.create(mpi(roles={"Launcher": role()}))
    api.wait_for(job, "Running")

    nodes.exit(name_of(running_launcher(api, job)))

    api.wait_for(job, "Succeeded")
    assert files(api, job)["hostfile"] == ""


def test_the_cluster_domain_reaches_the_hosts_and_the_search_path(api, start_controller, namespace):
    start_controller("--cluster-domain=corp.test")
    job = api.create(mpi(roles={"Launcher": role(), "Worker": role()}))

    domain = f"j.{namespace}.svc.corp.test"
    assert files(api, job)["hostfile"] == f"j-worker-0.{domain} slots=1\n"
    assert existing(api, "j-worker-0")["spec"]["dnsConfig"]["searches"] == [domain]


def test_a_launcher_that_waits_for_workers_is_made_once_all_are_ready(api, controller, nodes):
    roles = {"Launcher": role(), "Worker": role(2, script="pending")}
    job = api.create(mpi(roles=roles, launcherCreationPolicy="WaitForWorkersReady"))

    nodes.start("j-worker-0")
    becomes(lambda: files(api, job)["discover_hosts.sh"].count("echo"), 1)
    wait_for_pass(api, controller, mpi)
    assert api.children(job, BATCH_JOBS) == {}

    nodes.start("j-worker-1")
    api.wait_for(job, "Running")
