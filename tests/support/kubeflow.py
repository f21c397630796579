"""The children that Kubeflow's operators give a job, as seen from outside.

This shares no code with the controller. It stands in for those operators in a takeover, and is
the yardstick for what we create. It covers the fields that their examples use.
"""

import json
from copy import deepcopy
from typing import NamedTuple

from controller.kube import resources
from tests.support.kinds import replica_specs
from tests.support.lifecycle import LABEL, launcher_pods, name_of, running_launcher, uid_of


class AnyText(str):
    """Content that each operator words, or generates, in its own way."""


class _Traits(NamedTuple):
    main: str
    port_name: str
    port: int
    restart: str
    # The first of these that a job has decides its result.
    leads: tuple[str, ...]


_TRAITS = {
    "PyTorchJob": _Traits("pytorch", "pytorchjob-port", 23456, "OnFailure", ("Master", "Worker")),
    "TFJob": _Traits("tensorflow", "tfjob-port", 2222, "Never", ("Chief", "Master", "Worker")),
    "XGBoostJob": _Traits("xgboost", "xgboostjob-port", 9999, "Never", ("Master",)),
    "PaddleJob": _Traits("paddle", "master", 36543, "OnFailure", ("Master", "Worker")),
    "JAXJob": _Traits("jax", "jaxjob-port", 6666, "Never", ("Worker",)),
    "MXJob": _Traits("mxnet", "mxjob-port", 9091, "Never", ("Scheduler", "Tuner")),
}
_CHILD_RESOURCES = (
    *(resources.PODS, resources.SERVICES, resources.CONFIG_MAPS, resources.SECRETS),
    *(resources.BATCH_JOBS, resources.HPAS),
    *(resources.SERVICE_ACCOUNTS, resources.ROLES, resources.ROLE_BINDINGS),
)
_NO_GPUS = {"NVIDIA_VISIBLE_DEVICES": "", "NVIDIA_DRIVER_CAPABILITIES": ""}
_HOSTFILE = "/etc/mpi/hostfile"
_RBAC = "rbac.authorization.k8s.io"


def children(job):
    """Of a stored job whose pods all run."""
    if job["kind"] != "MPIJob":
        return list(_training_children(job))
    return list(_ssh_children(job) if _uses_ssh(job) else _exec_children(job))


def child(job, api_version, kind, name, labels=None, **content):
    owner = {key: job[key] for key in ("apiVersion", "kind")}
    owner |= {"name": name_of(job), "uid": uid_of(job)}
    owner |= {"controller": True, "blockOwnerDeletion": True}
    metadata = {"name": name, "labels": labels or {}, "ownerReferences": [owner]}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **content}


def pod_count(job):
    return sum(each["replicas"] for each in replica_specs(job).values())


def succeed(cluster, api, job):
    """Ends the pods that the job's kind waits for, and no others."""
    if _uses_ssh(job):
        running_launcher(api, job)
        names = map(name_of, launcher_pods(api, job))
    elif job["kind"] == "MPIJob":
        names = [f"{name_of(job)}-launcher"]
    else:
        lead = _lead(job)
        one_will_do = job["kind"] == "TFJob" or "elasticPolicy" in job["spec"]
        names = _hosts(job, lead)[: 1 if one_will_do else None]
    for name in names:
        cluster.nodes.exit(api.namespace, name)


def departures(api, jobs, *, inherited=False):
    """By job, how its children in the cluster differ from Kubeflow's. Empty if none does.

    A launcher Job of ours differs on purpose, in that it makes one try. An `inherited` one may not.
    """
    present = [each for resource in _CHILD_RESOURCES for each in api.list(resource).values()]
    found = {}
    for job in jobs:
        owned = (each for each in present if _owner_uid(each) == uid_of(job))
        wanted = _by_name(children(job))
        if not inherited and (launcher := wanted.get(f"Job/{name_of(job)}-launcher")):
            launcher["spec"]["template"]["spec"]["restartPolicy"] = "Never"
        differences = _differences({"data": wanted}, {"data": _by_name(owned)})
        found[name_of(job)] = list(differences)
    return {name: differences for name, differences in found.items() if differences}


def _by_name(documents):
    return {f"{each['kind']}/{name_of(each)}": each for each in documents}


def _owner_uid(document):
    return document["metadata"].get("ownerReferences", [{}])[0].get("uid")


def _differences(wanted, actual, path=""):
    """What the API server adds does not count, nor what we add on purpose."""
    if isinstance(wanted, dict):
        actual = actual or {}
        for key, value in wanted.items():
            yield from _differences(value, actual.get(key), f"{path}.{key}")
        if path.endswith((".labels", ".selector", ".data")):
            yield from (f"{path} has {k}" for k in actual.keys() - wanted.keys() if not _added(k))
    elif isinstance(wanted, list):
        actual = [each for each in actual or () if not _added(each)]
        if len(wanted) != len(actual):
            yield f"{path} is {actual}, not {wanted}"
        for position, pair in enumerate(zip(wanted, actual, strict=False)):
            yield from _differences(*pair, f"{path}[{position}]")
    elif not (actual if isinstance(wanted, AnyText) else str(wanted or "") == str(actual or "")):
        yield f"{path} is {actual!r}, not {wanted!r}"


def _added(entry):
    if isinstance(entry, dict):
        return entry.get("name", "").startswith(("kube-api-access-", "PRTE_MCA_"))
    return str(entry).endswith(("job-name", "controller-uid", f"{LABEL}operator-name"))


def _uses_ssh(job):
    return job["apiVersion"].endswith("v2beta1")


def _lead(job):
    return next(role for role in _TRAITS[job["kind"]].leads if role in replica_specs(job))


def _hosts(job, role):
    number = replica_specs(job).get(role, {}).get("replicas", 0)
    return [f"{name_of(job)}-{role.lower()}-{index}" for index in range(number)]


def _labels(job, operator, **more):
    short = {"operator_name": operator, "job_name": name_of(job), **more}
    return {LABEL + key.replace("_", "-"): str(value) for key, value in short.items()}


def _pod(job, role, name, labels, default_restart):
    given = replica_specs(job)[role]
    template = deepcopy(given["template"])
    restart = given.get("restartPolicy", default_restart).replace("ExitCode", "Never")
    spec = {"initContainers": [], "volumes": [], **template["spec"], "restartPolicy": restart}
    metadata = template.get("metadata", {})
    pod = child(job, "v1", "Pod", name, {**metadata.get("labels", {}), **labels}, spec=spec)
    pod["metadata"]["annotations"] = metadata.get("annotations", {})
    return pod, spec["containers"][0]


def _add_env(container, values):
    container.setdefault("env", []).extend(
        {"name": name, **(value if isinstance(value, dict) else {"value": str(value)})}
        for name, value in values.items()
    )


def _mount(pod, path, name, **source):
    pod["spec"]["volumes"].append({"name": name, **source})
    main = pod["spec"]["containers"][0]
    main.setdefault("volumeMounts", []).append({"name": name, "mountPath": path})


def _ports(job, role):
    traits = _TRAITS[job["kind"]]
    given = replica_specs(job)[role]["template"]["spec"]["containers"][0].get("ports", [])
    if any(port["name"] == traits.port_name for port in given):
        return given
    return [*given, {"name": traits.port_name, "containerPort": traits.port}]


def _port(job, role):
    wanted = _TRAITS[job["kind"]].port_name
    return next(port["containerPort"] for port in _ports(job, role) if port["name"] == wanted)


def _training_children(job):
    kind, specs = job["kind"], replica_specs(job)
    master = "Server" if "Server" in specs else _lead(job)
    for role in specs:
        for index, name in enumerate(_hosts(job, role)):
            operator = f"{kind.lower()}-controller"
            labels = _labels(job, operator, replica_type=role.lower(), replica_index=index)
            is_master = role == master and (index == 0 or role != "Worker")
            marks = {f"{LABEL}job-role": "master"} if is_master else {}
            pod, main = _pod(job, role, name, labels | marks, _TRAITS[kind].restart)
            main["ports"] = _ports(job, role)
            _add_env(main, _ENV[kind](job, role, index))
            if (kind, role, master) == ("PyTorchJob", "Worker", "Master"):
                pod["spec"]["initContainers"].append(_wait_for_master())
            yield pod
            ports = [{"name": p["name"], "port": p["containerPort"]} for p in main["ports"]]
            spec = {"clusterIP": "None", "selector": labels, "ports": ports}
            yield child(job, "v1", "Service", name, labels, spec=spec)
    if metrics := job["spec"].get("elasticPolicy", {}).get("metrics"):
        target = {"apiVersion": "kubeflow.org/v1", "kind": kind, "name": name_of(job)}
        bounds = {key: job["spec"]["elasticPolicy"][key] for key in ("minReplicas", "maxReplicas")}
        spec = {"scaleTargetRef": target, **bounds, "metrics": metrics}
        yield child(job, "autoscaling/v2", "HorizontalPodAutoscaler", name_of(job), spec=spec)


def _wait_for_master():
    return {
        "name": "init-pytorch",
        "image": "alpine:3.10",
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", AnyText("nslookup")],
        "resources": {
            "requests": {"cpu": "50m", "memory": "10Mi"},
            "limits": {"cpu": "100m", "memory": "20Mi"},
        },
    }


def _pytorch_env(job, role, index):
    env = {"PYTHONUNBUFFERED": 1}
    if _lead(job) == "Master":
        rank = index + (role == "Worker")
        env |= dict.fromkeys(("MASTER_PORT", "PET_MASTER_PORT"), _port(job, "Master"))
        env |= dict.fromkeys(("MASTER_ADDR", "PET_MASTER_ADDR"), _hosts(job, "Master")[0])
        env |= {"WORLD_SIZE": pod_count(job), "RANK": rank, "PET_NODE_RANK": rank}
    env["PET_NPROC_PER_NODE"] = "auto"
    if (policy := job["spec"].get("elasticPolicy")) is None:
        return env | {"PET_NNODES": pod_count(job)}
    env["PET_RDZV_ENDPOINT"] = f"{_hosts(job, 'Worker')[0]}:{_port(job, 'Worker')}"
    env["PET_RDZV_BACKEND"] = policy.get("rdzvBackend", "c10d")
    env["PET_NNODES"] = f"{policy['minReplicas']}:{policy['maxReplicas']}"
    return env | ({"PET_MAX_RESTARTS": policy["maxRestarts"]} if "maxRestarts" in policy else {})


def _compact(value):
    return json.dumps(value, separators=(",", ":"))


def _tf_env(job, role, index):
    domain = f"{job['metadata']['namespace']}.svc"
    cluster = {
        each.lower(): [f"{host}.{domain}:{_port(job, each)}" for host in _hosts(job, each)]
        for each in sorted(replica_specs(job))
    }
    task = {"type": role.lower(), "index": index}
    config = {"cluster": cluster, "task": task, "environment": "cloud"}
    return {"TF_CONFIG": _compact(config)} if pod_count(job) > 1 else {}


def _xgboost_env(job, role, index):
    return {
        "MASTER_PORT": _port(job, "Master"),
        "MASTER_ADDR": _hosts(job, "Master")[0],
        "WORLD_SIZE": pod_count(job),
        "RANK": index + (role == "Worker"),
        "PYTHONUNBUFFERED": 1,
        "WORKER_PORT": _port(job, "Worker"),
        "WORKER_ADDRS": ",".join(_hosts(job, "Worker")),
    }


def _jax_env(job, role, index):
    return {
        "PYTHONUNBUFFERED": 1,
        "COORDINATOR_PORT": _port(job, role),
        "COORDINATOR_ADDRESS": _hosts(job, role)[0],
        "NUM_PROCESSES": pod_count(job),
        "PROCESS_ID": index,
    }


def _paddle_env(job, role, index):
    env = {"PYTHONUNBUFFERED": 1, "PADDLE_JOB_ID": name_of(job), "PADDLE_NNODES": pod_count(job)}
    if index == 0:
        env["POD_IP_DUMMY"] = {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
    host = "$(POD_IP_DUMMY)" if index == 0 else _hosts(job, role)[0]
    return env | {"PADDLE_MASTER": f"{host}:{_port(job, role)}"}


def _mxnet_env(job, role, index):
    names = sorted(replica_specs(job))
    cluster = {
        n.lower(): [{"url": h, "port": _port(job, n)} for h in _hosts(job, n)] for n in names
    }
    task = {"type": role.lower(), "index": index}
    config = {"cluster": cluster, "labels": dict.fromkeys(cluster, ""), "task": task}
    [root] = cluster.get("scheduler", [{"url": "", "port": 0}])
    return {
        "MX_CONFIG": _compact(config),
        "DMLC_PS_ROOT_PORT": root["port"],
        "DMLC_PS_ROOT_URI": root["url"],
        "DMLC_NUM_SERVER": len(_hosts(job, "Server")),
        "DMLC_NUM_WORKER": len(_hosts(job, "Worker")),
        "DMLC_ROLE": role.lower(),
        "DMLC_USE_KUBERNETES": 1,
        **({"DMLC_WORKER_ID": index} if role == "Worker" else {}),
    }


_ENV = {
    "PyTorchJob": _pytorch_env,
    "TFJob": _tf_env,
    "XGBoostJob": _xgboost_env,
    "JAXJob": _jax_env,
    "PaddleJob": _paddle_env,
    "MXJob": _mxnet_env,
}


def _mount_files(job, pod, modes):
    items = [{"key": name, "path": name, "mode": mode} for name, mode in modes.items()]
    source = {"name": f"{name_of(job)}-config", "items": items}
    _mount(pod, "/etc/mpi", "mpi-job-config", configMap=source)


def _ssh_pod(job, role, name, **labels):
    labels = _labels(job, "mpi-operator", job_role=role.lower(), **labels)
    pod, main = _pod(job, role, name, labels, "OnFailure" if role == "Launcher" else "Never")
    pod["spec"] |= {"hostname": name, "subdomain": name_of(job)}
    _add_env(main, {"K_MPI_JOB_ROLE": role.lower()})
    path = job["spec"]["sshAuthMountPath"]
    files = {"id_rsa": "private", "id_rsa.pub": "public", "authorized_keys": "public"}
    secret = {
        "secretName": f"{name_of(job)}-ssh",
        "items": [{"key": f"ssh-{half}key", "path": file} for file, half in files.items()],
        "defaultMode": 0o600 if path == "/root/.ssh" else 0o644,
    }
    _mount(pod, path, "ssh-auth", secret=secret)
    return pod, main


def _ssh_children(job):
    name, spec, app = name_of(job), job["spec"], {"app": name_of(job)}
    domain, slots = f"{name}.{job['metadata']['namespace']}.svc", spec["slotsPerWorker"]
    is_open_mpi = spec["mpiImplementation"] == "OpenMPI"
    service = {"clusterIP": "None", "selector": _labels(job, "mpi-operator"), "ports": []}
    yield child(job, "v1", "Service", name, app, spec=service)
    hosts = [f"{host}.{domain}" for host in _hosts(job, "Worker")]
    files = {
        "hostfile": "".join(f"{h}{' slots=' if is_open_mpi else ':'}{slots}\n" for h in hosts),
        "discover_hosts.sh": "#!/bin/sh\n" + "".join(f"echo {host}\n" for host in hosts),
    }
    yield child(job, "v1", "ConfigMap", f"{name}-config", app, data=files)
    keys = {"ssh-privatekey": AnyText("cHJpdmF0ZQ=="), "ssh-publickey": AnyText("cHVibGlj")}
    yield child(job, "v1", "Secret", f"{name}-ssh", app, type="kubernetes.io/ssh-auth", data=keys)

    for index, host in enumerate(_hosts(job, "Worker")):
        pod, main = _ssh_pod(job, "Worker", host, replica_index=index)
        pod["spec"]["dnsConfig"] = {"searches": [f"{domain}.cluster.local"]}
        if not main.get("command") and not main.get("args"):
            main["command"] = ["/usr/sbin/sshd", "-De"]
        yield pod

    pod, main = _ssh_pod(job, "Launcher", f"{name}-launcher")
    open_mpi = {
        "OMPI_MCA_orte_keep_fqdn_hostnames": "true",
        "OMPI_MCA_orte_default_hostfile": _HOSTFILE,
        "OMPI_MCA_plm_rsh_args": "-o ConnectionAttempts=10",
        "OMPI_MCA_orte_set_default_slots": slots,
    }
    intel = {
        "I_MPI_HYDRA_HOST_FILE": _HOSTFILE,
        "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS": "-o ConnectionAttempts=10",
        "I_MPI_PERHOST": slots,
    }
    _add_env(main, (open_mpi if is_open_mpi else intel) | _NO_GPUS)
    _mount_files(job, pod, {"hostfile": 0o444, "discover_hosts.sh": 0o555})
    del pod["metadata"]["name"]
    batch = {
        "podReplacementPolicy": "Failed",
        "suspend": spec.get("runPolicy", {}).get("suspend", False),
        "template": {"metadata": pod["metadata"], "spec": pod["spec"]},
    }
    yield child(job, "batch/v1", "Job", f"{name}-launcher", app, spec=batch)


def _exec_children(job):
    name, app, workers = f"{name_of(job)}-launcher", {"app": name_of(job)}, _hosts(job, "Worker")
    namespace, slots = job["metadata"]["namespace"], job["spec"].get("slotsPerWorker", 1)
    yield child(job, "v1", "ServiceAccount", name, app)
    files = {
        "hostfile": "".join(f"{host} slots={slots}\n" for host in workers),
        "discover_hosts.sh": "#!/bin/sh" + "".join(f"\necho {host}:{slots}" for host in workers),
        "kubexec.sh": AnyText("#!/bin/sh"),
    }
    yield child(job, "v1", "ConfigMap", f"{name_of(job)}-config", app, data=files)
    read = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]}
    enter = read | {"resources": ["pods/exec"], "verbs": ["create"], "resourceNames": workers}
    yield child(job, f"{_RBAC}/v1", "Role", name, app, rules=[read, enter])
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": "Role", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
    }
    yield child(job, f"{_RBAC}/v1", "RoleBinding", name, app, **binding)

    for index, host in enumerate(workers):
        labels = _labels(job, "mpijob-controller", replica_type="worker", replica_index=index)
        pod, main = _pod(job, "Worker", host, labels, "Never")
        if not main.get("command"):
            main |= {"command": ["sleep"], "args": ["365d"]}
        _mount_files(job, pod, {"kubexec.sh": 0o555})
        yield pod

    labels = _labels(job, "mpijob-controller", replica_type="launcher", job_role="master")
    pod, main = _pod(job, "Launcher", name, labels, "Never")
    pod["spec"]["serviceAccountName"] = name
    _mount(pod, "/opt/kube", "mpi-job-kubectl", emptyDir={})
    _mount_files(job, pod, {"kubexec.sh": 0o555, "hostfile": 0o444, "discover_hosts.sh": 0o555})
    agent = "/etc/mpi/kubexec.sh"
    _add_env(main, {"OMPI_MCA_plm_rsh_agent": agent, "OMPI_MCA_orte_default_hostfile": _HOSTFILE})
    _add_env(main, _NO_GPUS | {"I_MPI_HYDRA_BOOTSTRAP": "rsh", "I_MPI_HYDRA_BOOTSTRAP_EXEC": agent})
    size = {"cpu": "100m", "memory": "512Mi", "ephemeral-storage": "5Gi"}
    delivery = {
        "name": "kubectl-delivery",
        "image": "ghcr.io/kubeflow/training-v1/kubectl-delivery:latest",
        "imagePullPolicy": "IfNotPresent",
        "volumeMounts": main["volumeMounts"][-2:],
        "resources": {"requests": size, "limits": size},
    }
    _add_env(delivery, {"TARGET_DIR": "/opt/kube", "NAMESPACE": namespace})
    pod["spec"]["initContainers"].append(delivery)
    yield pod
