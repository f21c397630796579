"""Trainer's own CRDs, runtimes and examples, and a cluster in which Trainer has run."""

import json

import pytest
import yaml
from click.testing import CliRunner

from controller.kinds.trainjob.names import CLUSTER_RUNTIMES
from controller.kube.errors import ApiError
from controller.kube.resources import (
    CLAIMS,
    CONFIG_MAPS,
    PLUGINS_POD_GROUPS,
    VOLCANO_POD_GROUPS,
)
from tests.support.admission import named
from tests.support.controller import as_list, install_trainjob
from tests.support.jobs import env_of
from tests.support.lifecycle import (
    becomes,
    event_counts,
    existing,
    name_of,
    status,
    uid_of,
    uids,
    wait_for_pass,
)
from tests.support.trainjobs import (
    KUEUE,
    patch,
    runtime,
    submit,
    trainer,
    trainjob,
    wait_until_healthy,
    with_initializer,
)
from tests.support.upstream import FOLDER, load
from trainwarden.cli import main

TRAINER = FOLDER / "trainer"
GPU = "nvidia.com/gpu"
# By runtime, the pods of a job of two nodes, or of one for torchtune, and a variable of the last.
INITIALIZERS = ["dataset-initializer-0-0", "model-initializer-0-0"]
NODES, MPI = ["node-0-0", "node-0-1"], ["node-0-0", "launcher-0-0"]
PODS_BY_RUNTIME = {
    "torch-distributed": (NODES, "PET_MASTER_ADDR"),
    "jax-distributed": (NODES, "JAX_COORDINATOR_ADDRESS"),
    "xgboost-distributed": (NODES, "DMLC_TRACKER_URI"),
    "flux-distributed": (NODES, None),
    "deepspeed-distributed": (MPI, "OMPI_MCA_orte_default_hostfile"),
    "mlx-distributed": (MPI, "OMPI_MCA_orte_default_hostfile"),
    "torch-distributed-with-cache": ([INITIALIZERS[0], *NODES], "PET_MASTER_ADDR"),
    "torchtune-llama3.2-1b": ([*INITIALIZERS, NODES[0]], "PET_NPROC_PER_NODE"),
    "torchtune-llama3.2-3b": ([*INITIALIZERS, NODES[0]], "PET_NPROC_PER_NODE"),
    "torchtune-qwen2.5-1.5b": ([*INITIALIZERS, NODES[0]], "PET_NPROC_PER_NODE"),
}
# By example, its number of pods, or the words of its refusal.
EXAMPLES = {
    "01-multi-node": 3,
    "03-kueue-integration": 3,
    "05-multi-step": "mounts no volume to download into",
    "flux-interactive": 4,
    "lammps-train-job": 2,
}


def documents(path):
    return list(filter(None, yaml.load_all(path.read_text(), yaml.CSafeLoader)))


def stock_runtimes():
    paths = [*TRAINER.glob("runtimes/*.yaml"), TRAINER / "examples/flux-runtime.yaml"]
    return [load(path) for path in paths]


@pytest.fixture(scope="module", params=["ours", "kubeflow"])
def source(request):
    """Its scope makes pytest run all tests of one source together, so the CRDs change only once."""
    return request.param


@pytest.fixture
def either_crds(source, cluster, crds):
    crds.use("kubeflow", trainer=source)
    install_trainjob(cluster, crds=[])
    cluster.kubectl("apply", "--server-side", "-f=-", stdin=as_list(stock_runtimes()))


@pytest.fixture
def trainers_crds(cluster, crds):
    crds.use("kubeflow", trainer="kubeflow")
    install_trainjob(cluster, crds=[])


def job_for(name):
    is_tune = name.startswith("torchtune")
    given = {"command": ["tune", "run"]} if is_tune else {"numNodes": 2}
    return trainjob(
        name.replace(".", "")[:24].rstrip("-"), name, CLUSTER_RUNTIMES.kind, trainer=given
    )


def rendered(*objects):
    result = CliRunner().invoke(
        main, ["validate", "-", "--render", "-ojson"], input=as_list(objects)
    )
    report = json.loads(result.stdout)
    assert report["findings"] == []
    return report["children"]


def test_every_stock_runtime_renders_the_right_pods(cluster):
    stock = {name_of(each): each for each in stock_runtimes()}
    assert stock.keys() == PODS_BY_RUNTIME.keys()

    for name, (expected, variable) in PODS_BY_RUNTIME.items():
        job = job_for(name)
        pods = [each for each in rendered(stock[name], job) if each["kind"] == "Pod"]
        assert [name_of(pod).removeprefix(f"{name_of(job)}-") for pod in pods] == expected
        assert variable is None or env_of(pods[-1])[variable]
    command = pods[-1]["spec"]["containers"][0]["command"]
    assert command[3:6] == ["full_finetune_distributed", "--config", "qwen2_5/1.5B_full"]


def test_the_api_server_takes_the_pods_of_every_stock_runtime(api, either_crds, start_controller):
    api.create(named("ServiceAccount", "kubeflow-trainer-cache-initializer"))
    start_controller("--trainjob")
    jobs = {name: api.create(job_for(name)) for name in PODS_BY_RUNTIME}

    for name, job in jobs.items():
        expected = PODS_BY_RUNTIME[name][0]
        # No volume binds here. The pods that would follow the initializers get a dry run.
        first = [each for each in expected if "initializer" in each] or expected
        becomes(
            lambda job=job: set(api.children(job)), {f"{name_of(job)}-{each}" for each in first}
        )
    assert len(api.list(CLAIMS)) == 3


def test_every_example_gets_its_pods_or_a_clear_refusal(api, either_crds, start_controller):
    paths = {path.stem: path for path in TRAINER.glob("examples/*.yaml")}
    assert paths.keys() - {"flux-runtime"} == EXAMPLES.keys()
    start_controller("--trainjob")

    for name, expected in EXAMPLES.items():
        job = [api.create(each, strict=True) for each in documents(paths[name])][-1]
        api.patch(job, {"spec": {"suspend": False}})
        if isinstance(expected, int):
            api.wait_for_pods(job, expected)
        else:
            assert expected in api.wait_for(job, "Failed", "InvalidSpec")["message"]


def test_a_fixed_field_that_is_added_is_refused_or_blocks_the_job(
    api, either_crds, start_controller
):
    start_controller("--trainjob")
    job = submit(api)
    wait_until_healthy(api, job)
    before = uids(api, job)

    try:
        api.patch(job, {"spec": {"trainer": {"numNodes": 1}, "activeDeadlineSeconds": 1}})
    except ApiError as refusal:
        assert "trainer cannot be added or removed" in refusal.message
    else:
        message = api.wait_for(job, "Blocked", "InvalidSpec")["message"]
        assert "spec.trainer: cannot be added" in message
        api.patch(job, {"spec": {"trainer": None, "activeDeadlineSeconds": None}})

    wait_until_healthy(api, job)
    assert uids(api, job) == before


def test_a_job_with_a_jobset_is_left_alone_until_that_is_deleted(
    api, trainers_crds, start_controller, cli
):
    template = api.create(runtime())
    job = api.create(trainjob())
    owner = {key: job[key] for key in ("apiVersion", "kind")}
    owner |= {"name": "j", "uid": uid_of(job), "controller": True}
    jobset = named(
        "JobSet", "j", "jobset.x-k8s.io/v1alpha2", spec=template["spec"]["template"]["spec"]
    )
    snapshot = named("ConfigMap", "j-runtime-snapshot", data={"runtime": yaml.safe_dump(template)})
    for child in (jobset, snapshot):
        child["metadata"]["ownerReferences"] = [owner]
        api.create(child)
    api.delete(template)
    counts = dict.fromkeys(("ready", "active", "suspended", "succeeded", "failed"), 0)
    resumed = {"type": "Suspended", "status": "False", "reason": "Resumed", "message": "m"}
    resumed["lastTransitionTime"] = job["metadata"]["creationTimestamp"]
    theirs = {"jobsStatus": [{"name": "node", **counts}], "conditions": [resumed]}
    job = api.patch(job, {"status": theirs}, subresource="status")

    controller = start_controller("--trainjob")
    becomes(lambda: event_counts(api, job), {"ManagedElsewhere": 1})
    wait_for_pass(api, controller)
    assert api.refresh(job) == job
    assert not api.children(job)
    assert "Kubeflow Trainer" in cli("jobs", "-owide").stdout
    assert f"left alone: {api.namespace}/j" in cli("doctor", "--trainjob").stdout

    api.delete(jobset)
    wait_until_healthy(api, job)
    assert api.get(CONFIG_MAPS, "j-runtime-snapshot")["data"] == snapshot["data"]


def test_each_scheduler_gets_a_group_once_the_initializer_is_done(
    api, cluster, trainers_crds, start_controller
):
    start_controller("--trainjob")
    cpu = {"container": {"resources": {"requests": {"cpu": "10m"}}}}
    volcano = with_initializer(name="volcano", node=cpu, gang={"volcano": {"networkTopology": {}}})
    volcano["spec"]["template"]["metadata"] = {
        "annotations": {"scheduling.volcano.sh/queue-name": "q"}
    }
    jobs = [
        submit(api, volcano, name="volcano"),
        submit(
            api,
            with_initializer(name="plugins", node=cpu, gang={"coscheduling": {}}),
            name="plugins",
        ),
    ]
    for job in jobs:
        wait_until_healthy(api, job, "dataset-initializer-0-0")
        assert "scheduling" not in str(next(iter(api.children(job).values()))["metadata"])
    assert not api.list(VOLCANO_POD_GROUPS) and not api.list(PLUGINS_POD_GROUPS)

    for job in jobs:
        cluster.nodes.exit(api.namespace, f"{name_of(job)}-dataset-initializer-0-0", 0)

    size = {"minMember": 2, "minResources": {"cpu": "20m"}}
    topology = {"networkTopology": {"mode": "hard", "highestTierAllowed": 1}}
    assert existing(api, "volcano", VOLCANO_POD_GROUPS)["spec"] == size | topology | {"queue": "q"}
    assert existing(api, "plugins", PLUGINS_POD_GROUPS)["spec"] == size | {
        "scheduleTimeoutSeconds": 60
    }
    marks = existing(api, "volcano-node-0-1")["metadata"]["annotations"]
    assert marks["scheduling.k8s.io/group-name"] == "volcano"
    assert (
        existing(api, "plugins-node-0-1")["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"]
        == "plugins"
    )


def test_trainers_crd_takes_every_status_that_we_write(
    api, cluster, trainers_crds, start_controller
):
    start_controller("--trainjob")
    job = api.create(trainjob(suspend=True))
    api.wait_for(job, "Blocked", "MissingDependency")
    api.patch(job, {"spec": {"suspend": False}})
    becomes(lambda: [each["type"] for each in status(api, job)["conditions"]], ["Blocked"])
    api.create(runtime(trainer(backoffLimit=0)))
    wait_until_healthy(api, job)

    cluster.nodes.exit(api.namespace, "j-node-0-0", 1)

    api.wait_for(job, "Failed", "BackoffLimitExceeded")
    assert "FailedUpdateStatus" not in event_counts(api, job)


def test_a_running_job_that_loses_kueues_patch_gets_no_new_pod(
    api, trainers_crds, start_controller
):
    start_controller("--trainjob")
    api.create(runtime())
    queued = trainjob(runtimePatches=[patch(KUEUE)])
    queued["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "team"}
    job = api.create(queued)
    wait_until_healthy(api, job)

    api.patch(job, {"spec": {"runtimePatches": [patch()]}})

    assert "has lost Kueue's entry" in api.wait_for(job, "Blocked", "InvalidSpec")["message"]
    api.patch(job, {"spec": queued["spec"]})
    wait_until_healthy(api, job)
