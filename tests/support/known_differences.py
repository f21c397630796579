"""Turns a recording of Kubeflow's operators into the result that we expect of ourselves.

Each function makes one difference to a result, in place, if it applies to that recording.
`KNOWN` pairs it with the words in which docs/reference/kubeflow-differences.md lists it.
"""

from controller.kinds.master_wait import CONTAINER_NAME
from tests.support.recordings import ANY, holds

_JOB_LABEL = "training.kubeflow.org/job-name"
_OPERATOR_LABEL = "training.kubeflow.org/operator-name"


def expected_of(recording, differences=None):
    result = recording.result()
    for apply in KNOWN if differences is None else differences:
        apply(recording, result)
    return result


def _children(result, *kinds):
    children = result.get("children", {}).values()
    return [child for child in children if child["kind"] in kinds or not kinds]


def _pod_specs(result):
    launchers = (job["spec"]["template"] for job in _children(result, "Job"))
    return [pod["spec"] for pod in (*_children(result, "Pod"), *launchers)]


def _variables(result):
    """The `env` list of each container."""
    return [each.get("env", []) for spec in _pod_specs(result) for each in spec["containers"]]


def _ports(pod_specs):
    containers = (container for spec in pod_specs for container in spec["containers"])
    return [port for container in containers for port in container.get("ports", [])]


def _has_failed(result):
    return holds(result, "Failed")


def _replace_worker(recording, result):
    """The job runs on, with a new pod in place of worker 1."""
    kind = recording.kind
    result["conditions"] = [f"Created=True:{kind}Created", f"Running=True:{kind}Running"]
    result["times"] = ["startTime"]
    result["phases"][f"Pod/{recording.name}-worker-1"] = "Running"
    counts = result["replicaStatuses"]["Worker"]
    counts.pop("failed", None)
    counts.pop("succeeded", None)
    counts["active"] = recording.roles["Worker"]["replicas"]


# What a job starts with


def _invalid_job_fails(recording, result):
    if result.get("refused") or result.get("names") == []:
        result.clear()
        conditions = [f"Created=True:{recording.kind}Created", "Failed=True:InvalidSpec"]
        if recording.mpi == "v2beta1":
            conditions.insert(1, "Running=False:MPIJobRunning")
        result |= {"conditions": conditions, "names": [], "children": {}}


def _role_in_lower_case_runs(recording, result):
    if recording.kind == "PyTorchJob" and set(recording.roles) == {"master", "worker"}:
        pods = [f"{recording.name}-{each}" for each in ("master-0", "worker-0", "worker-1")]
        result.pop("refused", None)
        result["conditions"] = ["Created=True:PyTorchJobCreated", "Running=True:PyTorchJobRunning"]
        result["names"] = [f"{kind}/{pod}" for kind in ("Pod", "Service") for pod in pods]
        result["children"] = {}


def _missing_claim_blocks(recording, result):
    volumes = (volume for spec in recording.pod_specs for volume in spec.get("volumes", []))
    if any("persistentVolumeClaim" in volume for volume in volumes):
        result["conditions"].append("Blocked=True:MissingDependency")


def _too_few_elastic_workers_block(recording, result):
    policy = recording.input["spec"].get("elasticPolicy", {})
    minimum = policy.get("minReplicas", policy.get("maxReplicas"))
    if minimum and minimum > sum(role["replicas"] for role in recording.roles.values()):
        result["conditions"].append("Blocked=True:TooFewReplicas")


def _paddle_job_has_a_master_label(recording, result):
    if recording.kind == "PaddleJob" and "Master" not in recording.roles:
        first = result["children"][f"Pod/{recording.name}-worker-0"]
        first["metadata"]["labels"]["training.kubeflow.org/job-role"] = "master"


def _every_child_is_labelled(recording, result):
    operator = f"{recording.kind.lower()}-controller"
    if recording.mpi == "v2beta1":
        operator = "mpi-operator"
    for child in _children(result):
        labels = child["metadata"].setdefault("labels", {})
        labels |= {_JOB_LABEL: recording.name, _OPERATOR_LABEL: operator}


def _udp_port_stays_udp(recording, result):
    udp = {
        port["containerPort"]
        for port in _ports(recording.pod_specs)
        if port.get("protocol") == "UDP"
    }
    for service in _children(result, "Service"):
        for port in service["spec"].get("ports", []):
            if port["port"] in udp:
                port["protocol"] = "UDP"


def _ports_keep_their_order(_, result):
    for service in _children(result, "Service"):
        if pod := result["children"].get(f"Pod/{service['metadata']['name']}"):
            order = [port["containerPort"] for port in _ports([pod["spec"]])]
            service["spec"]["ports"].sort(key=lambda port: order.index(port["port"]))


def _own_wait_for_master(_, result):
    for spec in _pod_specs(result):
        for container in spec.get("initContainers", []):
            if container["name"] == CONTAINER_NAME:
                container["command"][-1] = container["securityContext"] = ANY


def _standalone_is_1(_, result):
    for env in _variables(result):
        for variable in env:
            if variable["name"] == "PET_STANDALONE":
                variable["value"] = "1"


def _own_value_beats_our_default(_, result):
    for env in _variables(result):
        places = [at for at, variable in enumerate(env) if variable["name"] == "PYTHONUNBUFFERED"]
        if len(places) > 1:
            del env[places[-1]]


def _open_mpi_5_variables(recording, result):
    hostfile = {"name": "PRTE_MCA_prte_default_hostfile", "value": "/etc/mpi/hostfile"}
    if recording.mpi == "v1":
        last = "OMPI_MCA_orte_default_hostfile"
        added = [{"name": "PRTE_MCA_plm_ssh_agent", "value": "/etc/mpi/kubexec.sh"}, hostfile]
    else:
        last = "OMPI_MCA_orte_set_default_slots"
        added = [hostfile, {"name": "PRTE_MCA_plm_ssh_args", "value": "-o ConnectionAttempts=10"}]
    for env in _variables(result):
        if last in (names := [variable["name"] for variable in env]):
            after = names.index(last) + 1
            env[after:after] = added


def _launcher_job_has_no_ttl(_, result):
    for job in _children(result, "Job"):
        job["spec"].pop("ttlSecondsAfterFinished", None)


def _launcher_job_makes_one_try(recording, result):
    for job in _children(result, "Job"):
        job["spec"]["backoffLimit"] = 0
        job["spec"].pop("activeDeadlineSeconds", None)
        job["spec"]["template"]["spec"]["restartPolicy"] = "Never"
    if recording.mpi == "v2beta1" and recording.action == "l1" and not _has_failed(result):
        result["phases"].pop(f"Pod/{recording.name}-launcher-*Failed", None)
        result["replicaStatuses"]["Launcher"].pop("failed", None)


def _own_exec_script(recording, result):
    if recording.mpi == "v1":
        for config_map in _children(result, "ConfigMap"):
            config_map["data"]["kubexec.sh"] = ANY


def _v1_role_without_workers_allows_no_exec(recording, result):
    if recording.mpi == "v1" and "Worker" not in recording.roles:
        for role in _children(result, "Role"):
            role["rules"] = [rule for rule in role["rules"] if rule["resources"] != ["pods/exec"]]


# How a job goes on and ends


def _deleted_pod_is_replaced(recording, result):
    if recording.action == "del":
        _replace_worker(recording, result)


def _evicted_xgboost_pod_is_replaced(recording, result):
    if (recording.kind, recording.action, recording.restart_policy) == (
        "XGBoostJob",
        "evict",
        "OnFailure",
    ):
        _replace_worker(recording, result)


def _evicted_v1_worker_is_replaced(recording, result):
    if (recording.mpi, recording.action, recording.restart_policy) == ("v1", "evict", "OnFailure"):
        _replace_worker(recording, result)


def _ended_v2_worker_is_replaced(recording, result):
    ended = recording.mpi == "v2beta1" and recording.action in ("w0", "evict")
    if ended and recording.restart_policy == "OnFailure":
        _replace_worker(recording, result)


def _ended_v2_worker_blocks(recording, result):
    ended = recording.mpi == "v2beta1" and recording.action in ("w0", "w1", "w137")
    if ended and recording.restart_policy == "Never":
        result["conditions"].append("Blocked=True:ReplicaEnded")


def _scaled_job_blocks(recording, result):
    if recording.action in ("up", "down") and not recording.mpi:
        result["conditions"].append("Blocked=True:WorldSizeMismatch")


def _v1_obeys_exit_codes(recording, result):
    if recording.mpi != "v1" or not recording.action or recording.restart_policy != "ExitCode":
        return
    if recording.action in ("w137", "evict"):
        _replace_worker(recording, result)
    elif recording.action in ("w1", "l1"):
        result["conditions"][1:] = ["Running=False:MPIJobRunning", "Failed=True:MPIJobFailed"]


def _evicted_v2_worker_stops_the_launcher(recording, result):
    if recording.mpi == "v2beta1" and recording.action == "evict" and _has_failed(result):
        launcher = f"Pod/{recording.name}-launcher-*"
        del result["phases"][f"{launcher}Running"]
        result["phases"][f"{launcher}Failed"] = "Failed"
        result["replicaStatuses"]["Launcher"] = {"failed": 1}


def _all_deletes_the_v2_launchers_pod(recording, result):
    cleans_all = recording.run_policy.get("cleanPodPolicy") == "All"
    if recording.mpi == "v2beta1" and recording.action and cleans_all:
        launcher = f"Pod/{recording.name}-launcher-"
        result["phases"] = {k: v for k, v in result["phases"].items() if not k.startswith(launcher)}


def _reason_of_failure_is_the_cause(recording, result):
    if recording.action and _has_failed(result):
        restarts = recording.mpi == "v2beta1" or recording.restart_policy == "OnFailure"
        limited = restarts and "backoffLimit" in recording.run_policy
        result["conditions"][-1] = "Failed=True:" + (
            "BackoffLimitExceeded" if limited else "ReplicaFailed"
        )


def _pods_stop_at_the_backoff_limit(recording, result):
    keeps_pods = recording.run_policy.get("cleanPodPolicy", "None") == "None"
    if keeps_pods and "BackoffLimitExceeded" in "".join(result.get("conditions", [])):
        phases = result["phases"]
        phases |= {key: "Failed" for key, phase in phases.items() if phase == "Running"}


def _present_state_is_last(_, result):
    conditions = result.get("conditions", [])
    if conditions and "=False" in conditions[-1]:
        conditions[-2:] = conditions[-1], conditions[-2]


def _every_ending_has_a_time(_, result):
    if "times" in result and _has_failed(result):
        result["times"] = ["completionTime", "startTime"]


def _active_counts_running_pods(recording, result):
    for role, counts in (result.get("replicaStatuses") or {}).items():
        prefix = f"Pod/{recording.name}-{role.lower()}"
        phases = [phase for key, phase in result["phases"].items() if key.startswith(prefix)]
        counts.pop("active", None)
        if "Running" in phases:
            counts["active"] = phases.count("Running")


def _v1_role_goes_at_the_end(recording, result):
    if recording.action and recording.mpi == "v1" and not holds(result, "Running"):
        result["phases"].pop(f"Role/{recording.name}-launcher", None)


def _v1_counts_the_launchers_last_failure(recording, result):
    if recording.mpi == "v1" and recording.action == "l1" and _has_failed(result):
        result["replicaStatuses"]["Launcher"]["failed"] = 1


def _v1_workers_count_as_succeeded(recording, result):
    if recording.mpi == "v1" and holds(result, "Succeeded"):
        result["replicaStatuses"]["Worker"]["succeeded"] = recording.roles["Worker"]["replicas"]


def _every_role_keeps_its_selector(_, result):
    counts = result.get("replicaStatuses", {})
    if selector := counts.get("Master", {}).get("selector"):
        counts["Worker"]["selector"] = selector.replace("type=master", "type=worker")


# In the order in which they apply: the later ones read the outcome that the earlier ones set.
KNOWN = {
    _invalid_job_fails: "An invalid spec",
    _role_in_lower_case_runs: "Role names in another case",
    _missing_claim_blocks: "A stuck pod",
    _too_few_elastic_workers_block: "An elastic job with fewer replicas than its minimum",
    _paddle_job_has_a_master_label: "Label `job-role=master`",
    _every_child_is_labelled: "on every child",
    _udp_port_stays_udp: "A UDP port",
    _ports_keep_their_order: "The order of a Service's ports",
    _own_wait_for_master: "The wait for the master",
    _standalone_is_1: "`PET_STANDALONE` is `1`",
    _own_value_beats_our_default: "`PYTHONUNBUFFERED`",
    _open_mpi_5_variables: "the `PRTE_MCA_*` variables",
    _launcher_job_has_no_ttl: "gets the TTL only once",
    _launcher_job_makes_one_try: "Each try gets a new Job",
    _own_exec_script: "`kubexec.sh`",
    _v1_role_without_workers_allows_no_exec: "Role names only the worker pods that the job owns",
    _deleted_pod_is_replaced: "A deleted, drained or preempted pod",
    _evicted_xgboost_pod_is_replaced: "replace an evicted pod without failing the job",
    _evicted_v1_worker_is_replaced: "An evicted worker is replaced under `OnFailure`",
    _ended_v2_worker_is_replaced: "An ended worker is replaced under `OnFailure`",
    _ended_v2_worker_blocks: "under `Never` the job is `Blocked`",
    _scaled_job_blocks: "A job that is scaled and not elastic",
    _v1_obeys_exit_codes: "`ExitCode` replaces the pod",
    _evicted_v2_worker_stops_the_launcher: "stops the launcher",
    _all_deletes_the_v2_launchers_pod: "`cleanPodPolicy: All` deletes the launcher's pods too",
    _reason_of_failure_is_the_cause: "The reason of `Failed`",
    _pods_stop_at_the_backoff_limit: "Pods after a deadline or `backoffLimit`",
    _present_state_is_last: "The last condition",
    _every_ending_has_a_time: "| `completionTime` |",
    _active_counts_running_pods: "counts pods until they have ended",
    _v1_role_goes_at_the_end: "is deleted when the job ends or is suspended",
    _v1_counts_the_launchers_last_failure: "counts the launcher's last failure",
    _v1_workers_count_as_succeeded: "`succeeded` of an MPIJob v1's workers",
    _every_role_keeps_its_selector: "A role's `selector`",
}
