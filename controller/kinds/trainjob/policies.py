"""What a runtime's `mlPolicy` adds to its pods: for torch, torchtune, JAX, XGBoost, MPI or Flux."""

from collections.abc import Collection, Iterator

from controller.api import variables
from controller.api.roles import Attachment
from controller.api.schema import MAX_REPLICAS, Fault, Json
from controller.kinds import ssh
from controller.kinds.mpi import CONFIG_DIRECTORY, HOSTFILE, open_mpi_env
from controller.kinds.pods import append, env_vars, from_field
from controller.kinds.trainjob import flux
from controller.kinds.trainjob.devices import devices_of, torch_processes
from controller.kinds.trainjob.jobset import JobSet, ReplicatedJob, named, set_by
from controller.kinds.trainjob.names import COMPLETION_INDEX, LAUNCHER, NODE, NODE_RANK, TRAINER
from controller.kube.resources import CONFIG_MAPS

PORT = 29500
_POD_INDEX = from_field(f"metadata.annotations['{COMPLETION_INDEX}']")
_NODE_RANK = from_field(f"metadata.annotations['{NODE_RANK}']")

# A TrainJob's words for `variables.instead_of`.
ADVICE = {
    "nodes": "spec.trainer.numNodes",
    "processes": "spec.trainer.numProcPerNode",
    "slots": "spec.trainer.numProcPerNode",
    "index": f"read the annotation {COMPLETION_INDEX} with a fieldRef",
    **dict.fromkeys(("PET_MASTER_PORT", "DMLC_TRACKER_PORT"), f"the port is always {PORT}"),
    "DMLC_NUM_WORKER": "it follows spec.trainer.numNodes and each node's devices",
}

_KEY_VOLUME, _HOSTFILE_VOLUME = "mpi-ssh-auth", "mpi-hostfile"

_TUNE_RUN = ["tune", "run"]
_LARGE, _QWEN = "llama3_3/70B", "qwen2_5/1.5B"
_MODELS = ("llama3_2/1B", "llama3_2/3B", _LARGE, _QWEN)
# The runtime knows where its initializers put things, so these come from its own command.
_PATH_KEYS = (
    "output_dir",
    "tokenizer.path",
    "tokenizer.merges_file",
    "checkpointer.checkpoint_dir",
)


def apply(jobset: JobSet, trainer: Json, own_command: list[str]) -> Iterator[Fault]:
    """`own_command` is the runtime's, which the job's may have replaced."""
    lead, policy, given = jobset.trainer, jobset.ml_policy, named(trainer.get("env", ()))
    # As in Trainer, some policies put their variables before the job's, and torch puts them after.
    before: dict[str, object] = {}
    after: dict[str, object] = {}
    # The index starts at 0 in each Job, so it is the rank only where there is one Job.
    rank = _NODE_RANK if lead and lead.replicas > 1 else _POD_INDEX
    if lead and "jax" in policy:
        before = {
            "JAX_NUM_PROCESSES": lead.pods,
            "JAX_PROCESS_ID": rank,
            "JAX_COORDINATOR_ADDRESS": f"{jobset.address(lead.name)}:{PORT}",
        }
    elif lead and "xgboost" in policy:
        before = {
            "DMLC_TRACKER_URI": jobset.address(lead.name),
            "DMLC_TRACKER_PORT": PORT,
            "DMLC_TASK_ID": rank,
            "DMLC_NUM_WORKER": lead.pods * max(devices_of(jobset, lead).number, 1),
        }
        yield from _reserved(given, before)
    elif lead and "torch" in policy:
        processes = torch_processes(jobset, lead, trainer.get("numProcPerNode"))
        after = {
            "PET_NNODES": lead.pods,
            "PET_NPROC_PER_NODE": processes,
            "PET_NODE_RANK": rank,
            "PET_MASTER_ADDR": jobset.address(lead.name),
            "PET_MASTER_PORT": PORT,
        }
        yield from _reserved(given, after)
        for target in policy["torch"]["envInjection"]["targets"]:
            job = jobset.jobs[target["jobName"]]
            injected = after if job is lead else after | {"PET_NODE_RANK": _POD_INDEX}
            for name in target["containerNames"]:
                variables.overlay(job.container(name) or {}, env_vars(injected))
        if trainer.get("command") == _TUNE_RUN:
            del after["PET_MASTER_ADDR"], after["PET_MASTER_PORT"]
            yield from _complete_tune_run(jobset, lead, processes, trainer, own_command)

    of_lead = [*env_vars(before), *given, *env_vars(after)]
    for job in jobset.with_ancestor(TRAINER):
        variables.overlay(job.main, of_lead if job is lead else given)
    if lead and (before or after):
        ports = (each["containerPort"] for each in lead.main.get("ports", ()))
        append(lead.main, "ports", [] if PORT in ports else [{"containerPort": PORT}])
    if "mpi" in policy:
        yield from _apply_mpi(jobset, trainer, given)
    elif lead and "flux" in policy:
        yield from flux.apply(jobset, lead, trainer)


def nodes_path(jobset: JobSet, trainer: Json) -> str:
    """Where the number of nodes was written."""
    given = "spec.trainer" if "numNodes" in trainer else f"{jobset.runtime.path}.mlPolicy"
    return f"{given}.numNodes"


def _reserved(given: list[Json], names: Collection[str]) -> Iterator[Fault]:
    for index, variable in enumerate(given):
        if (name := variable["name"]) in names:
            instead = variables.instead_of(name, ADVICE)
            problem = f"cannot be {name}, which the runtime's mlPolicy sets: {instead}"
            yield Fault(f"spec.trainer.env[{index}].name", problem)


def _complete_tune_run(
    jobset: JobSet, lead: ReplicatedJob, processes: int | str, trainer: Json, own_command: list[str]
) -> Iterator[Fault]:
    """Adds the recipe and the config that fit the job's shape to the command `tune run`."""
    model, args = _model_of(jobset.runtime.name), lead.main.get("args")
    args = [str(each) for each in args] if isinstance(args, list) else []
    gpus, method = devices_of(jobset, lead).number, _method_of(args)
    is_single = lead.pods == 1 and (processes == 1 or gpus == 1)
    args_path = "spec.trainer.args" if trainer.get("args") else f"{lead.main_path}.args"

    if model not in _MODELS:
        problem = (
            f"must name one of {', '.join(_MODELS)} for `tune run`, as torchtune-llama3.2-1b does"
        )
        yield Fault("spec.runtimeRef.name", problem)
    elif lead.pods > 1 and (model != _LARGE or method != "full"):
        problem = f"must be 1: on several nodes torchtune has only full fine-tuning of {_LARGE}"
        yield Fault(nodes_path(jobset, trainer), problem)
    elif method == "qlora" and (model == _QWEN or not (is_single or model == _LARGE)):
        where = "" if model == _QWEN else " on several devices"
        yield Fault(args_path, f"ask for QLoRA, which {model} does not have{where}")
    for index, arg in enumerate(args):
        if (key := arg.partition("=")[0]) in _PATH_KEYS:
            yield Fault(f"{args_path}[{index}]", f"cannot set {key}, which the runtime does")

    meets = lead.pods > 1 or (gpus if isinstance(processes, str) else processes) > 1
    devices = "single_device" if is_single else "distributed"
    recipe = f"{'full' if method == 'full' else 'lora'}_finetune_{devices}"
    shape = "_single_device" if is_single else "_multinode" if lead.pods > 1 else ""
    lead.main["command"] = [
        *_TUNE_RUN,
        *([f"--rdzv_endpoint={jobset.address(lead.name)}:{PORT}"] if meets else ()),
        *(recipe, "--config", f"{model}_{method}{shape}"),
        *(word for word in own_command if word.partition("=")[0] in _PATH_KEYS),
    ]


def _model_of(runtime_name: str) -> str:
    parts = runtime_name.split("-")
    return f"{parts[1].replace('.', '_')}/{parts[2].upper()}" if len(parts) == 3 else ""


def _method_of(args: list[str]) -> str:
    words = {arg.lower() for arg in args}
    if "model.quantize_base=true" in words and "model.use_dora=true" not in words:
        return "qlora"
    return "lora" if any("model.lora_attn_modules" in arg for arg in args) else "full"


def _apply_mpi(jobset: JobSet, trainer: Json, given: list[Json]) -> Iterator[Fault]:
    """The replicated job `launcher` reaches the pods of `node` over SSH."""
    policy = jobset.ml_policy["mpi"]
    launcher, node = jobset.jobs.get(LAUNCHER), jobset.jobs.get(NODE)
    names = (LAUNCHER, NODE) if policy["runLauncherAsNode"] else (NODE,)
    hosts = [job for job in jobset.jobs.values() if job.name in names]
    if launcher:
        nodes = trainer.get("numNodes") or _nodes_of_runtime(jobset, node)
        launcher.size, launcher.launches = 1, True
        if node:
            _equip_workers(jobset, node, nodes, trainer)
        elif (nodes or 1) > 1:
            problem = f"is {nodes}, but the runtime has no replicated job {NODE} for the workers"
            yield Fault(nodes_path(jobset, trainer), problem)

    slots = trainer.get("numProcPerNode") or policy["numProcPerNode"]
    if "numProcPerNode" not in trainer and slots == 1:
        slots = max(min((devices_of(jobset, job).number for job in hosts), default=1), 1)
    if sum(job.pods for job in hosts) <= MAX_REPLICAS:
        jobset.hostfile = "".join(
            f"{_host(jobset, job, job_index, pod_index)} slots={slots}\n"
            for job in hosts
            for job_index in range(job.replicas)
            for pod_index in range(job.size)
        )
    for job in filter(None, (launcher, node)):
        _mount(job, _key_volume(jobset, job), policy["sshAuthMountPath"])
    ours = open_mpi_env(slots) | {
        # With "true", Open MPI 5 takes the launcher's own line in the hostfile for another host.
        "PRTE_MCA_prte_keep_fqdn_hostnames": "false",
        "PRTE_MCA_prte_set_default_slots": slots,
    }
    yield from _reserved(given, ours.keys() - variables.DEFAULTS)
    if launcher:
        items = [{"key": HOSTFILE, "path": HOSTFILE, "mode": 0o444}]
        source = {"name": _hostfile_name(jobset), "items": items}
        _mount(launcher, {"name": _HOSTFILE_VOLUME, "configMap": source}, CONFIG_DIRECTORY)
        if launcher.ancestor != TRAINER:
            variables.overlay(launcher.main, given)
        variables.add(launcher.main, env_vars(ours), replacing=True)


def mpi_mounts(jobset: JobSet) -> dict[str, str]:
    """By its name, the path of each volume that the MPI policy adds."""
    keys = jobset.ml_policy["mpi"]["sshAuthMountPath"]
    return {_KEY_VOLUME: keys, _HOSTFILE_VOLUME: CONFIG_DIRECTORY}


def attachments(jobset: JobSet) -> Iterator[Attachment]:
    if "mpi" in jobset.ml_policy:
        yield ssh.secret(_secret_name(jobset), {}, immutable=True)
        yield Attachment(CONFIG_MAPS, _hostfile_name(jobset), {"data": {HOSTFILE: jobset.hostfile}})
    elif "flux" in jobset.ml_policy:
        yield from flux.attachments(jobset)


def _host(jobset: JobSet, job: ReplicatedJob, job_index: int, pod_index: int) -> str:
    """The launcher goes by its bare host name.

    Its address is not yet in DNS when mpirun starts, which would then take it for another host.
    """
    address = jobset.address(job.name, job_index, pod_index)
    return address.partition(".")[0] if job.launches else address


def _nodes_of_runtime(jobset: JobSet, node: ReplicatedJob | None) -> int | None:
    """None if the workers' own template says how many they are."""
    nodes: int = jobset.ml_policy.get("numNodes", 1)
    return None if nodes == 1 and node and "parallelism" in node.job_spec else nodes


def _equip_workers(jobset: JobSet, node: ReplicatedJob, nodes: int | None, trainer: Json) -> None:
    is_host = jobset.ml_policy["mpi"]["runLauncherAsNode"]
    if nodes is not None:
        node.size = nodes - is_host
    node.serves = NODE not in jobset.spec["successPolicy"]["targetReplicatedJobs"]
    if node.ancestor != TRAINER:
        variables.overlay(node.main, named(trainer.get("env", ())))


def _key_volume(jobset: JobSet, job: ReplicatedJob) -> Json:
    private, *public = ssh.key_files()
    # Without an fsGroup the key's group is root's, and no other user could read it at 0640.
    mode = 0o640 if "fsGroup" in job.pod_spec.get("securityContext", ()) else 0o644
    if ssh.is_for_root(jobset.ml_policy["mpi"]["sshAuthMountPath"]):
        mode = 0o600
    items = [private | {"mode": mode}, *(each | {"mode": 0o644} for each in public)]
    secret = {"secretName": _secret_name(jobset), "defaultMode": 0o400, "items": items}
    return {"name": _KEY_VOLUME, "secret": secret}


def _mount(job: ReplicatedJob, volume: Json, path: str) -> None:
    set_by("name", job.pod_spec, "volumes", [volume])
    set_by("mountPath", job.main, "volumeMounts", [{"name": volume["name"], "mountPath": path}])


def _secret_name(jobset: JobSet) -> str:
    return f"{jobset.name}-mpi-ssh-auth"


def _hostfile_name(jobset: JobSet) -> str:
    return f"{jobset.name}-mpi-hostfile"
