"""What Trainer's releases from 2.1 to 2.4 run, and where a fault is said to be."""

import pytest

from controller.api.roles import ReplicaIndexes
from controller.kinds.pod_groups import VOLCANO_QUEUE
from controller.kinds.trainjob.names import ANCESTOR
from tests.support.jobs import env_of
from tests.support.trainjobs import (
    merged,
    mpi_runtime,
    patch,
    pods_of,
    replicated,
    runtime,
    trainer,
    trainjob,
)

GPU = "nvidia.com/gpu"
SSHD = {"command": ["/usr/sbin/sshd"], "args": ["-De"]}
SAVES = {"name": "saves", "persistentVolumeClaim": {"claimName": "saves"}}
MOUNT = {"name": "saves", "mountPath": "/saves"}
POD = {
    "nodeSelector": {"pool": "a"},
    "volumes": [SAVES],
    "containers": [{"name": "node", "volumeMounts": [MOUNT]}],
}


def override(*names, **fields):
    return {"targetJobs": [{"name": name} for name in names], **fields}


def main(pod):
    return pod["spec"]["containers"][0]


def warnings(job):
    assert not job.faults
    return {each.path: each.problem for each in job.kind.warnings(job)}


def faults(job):
    return {each.path: each.problem for each in job.faults}


def queued(**spec):
    job = trainjob(**spec)
    job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "q"}
    return job


def test_an_override_gives_the_pods_that_the_same_patch_gives():
    marks = {"labels": {"team": "a"}}
    old = merged(
        mpi_runtime(), podTemplateOverrides=[override("node", "launcher", metadata=marks, spec=POD)]
    )
    patches = [patch(f"a.test/{name}", name, marks, **POD) for name in ("node", "launcher")]

    assert pods_of(old) == pods_of(merged(mpi_runtime(), runtimePatches=patches))
    assert SAVES in pods_of(old)["j-node-0-1"]["spec"]["volumes"]
    assert warnings(old) == {}


def test_a_patch_wins_over_an_override():
    job = merged(
        runtime(),
        podTemplateOverrides=[override("node", spec=POD)],
        runtimePatches=[patch(nodeSelector={"pool": "b"}, schedulerName="mine")],
    )

    spec = pods_of(job)["j-node-0-0"]["spec"]
    assert (spec["nodeSelector"], spec["schedulerName"]) == ({"pool": "b"}, "mine")


def test_the_older_annotations_choose_volcanos_queue():
    job = merged(runtime(gang={"volcano": {}}), annotations={VOLCANO_QUEUE: "research"})

    assert job.kind.pod_group(job, ReplicaIndexes(), {}).initial["spec"]["queue"] == "research"


def test_a_queued_job_is_warned_of_the_fields_that_kueue_drops():
    job = queued(
        podTemplateOverrides=[override("node", spec=POD)], runtimePatches=[patch(schedulerName="a")]
    )

    found = warnings(merged(runtime(), job))

    assert [path.rpartition(".")[2] for path in found] == ["podTemplateOverrides", "schedulerName"]


@pytest.mark.parametrize(
    ("of_runtime", "of_job", "gpus", "expected"),
    [
        ("auto", None, 0, "3"),
        ("auto", None, 2, "auto"),
        (4, None, 2, "4"),
        (4, 5, 2, "5"),
        (4, "auto", 0, "3"),
        (None, "gpu", 2, "gpu"),
        ("cpu", None, 2, "3"),
    ],
)
def test_processes_per_node_follow_the_job_then_the_runtime(of_runtime, of_job, gpus, expected):
    template = runtime(policy={"torch": {"numProcPerNode": of_runtime}})
    given = {"numProcPerNode": of_job, "resourcesPerNode": {"limits": {"cpu": 3, GPU: gpus}}}

    job = merged(template, trainer=given)

    assert env_of(pods_of(job)["j-node-0-0"])["PET_NPROC_PER_NODE"] == expected
    assert warnings(job) == {}


def test_a_worker_with_the_trainers_label_keeps_its_sshd():
    template = mpi_runtime(workers={"ancestor": "trainer", "container": SSHD})
    given = {"command": ["mpirun"], "image": "mine", "env": [{"name": "A", "value": "b"}]}

    pods = pods_of(merged(template, trainer=given))

    worker = main(pods["j-node-0-1"])
    assert (worker["command"], worker["args"], worker["image"]) == (*SSHD.values(), "mine")
    assert env_of(pods["j-node-0-1"])["A"] == "b"
    assert (main(pods["j-launcher-0-0"])["command"], len(pods)) == (["mpirun"], 3)


def test_mpi_needs_the_label_only_for_the_command():
    template = runtime(replicated("launcher"), replicated(container=SSHD), policy={"mpi": {}})
    given = {"numNodes": 2, "image": "mine"}

    job = merged(template, trainer=given)

    assert {name: main(pod)["image"] for name, pod in pods_of(job).items()} == dict.fromkeys(
        ("j-launcher-0-0", "j-node-0-0", "j-node-0-1"), "mine"
    )
    assert warnings(job) == {}
    found = warnings(merged(template, trainer=given | {"command": ["mpirun"]}))
    assert list(found) == ["spec.trainer.command"]
    assert f"TrainingRuntime r has the label {ANCESTOR}: trainer" in found["spec.trainer.command"]


def test_a_launcher_that_is_no_node_leaves_the_resources_to_the_workers():
    template = mpi_runtime(mpi={"runLauncherAsNode": False})

    pods = pods_of(merged(template, trainer={"resourcesPerNode": {"limits": {GPU: 2}}}))

    assert main(pods["j-node-0-2"])["resources"] == {"limits": {GPU: "2"}}
    assert "resources" not in main(pods["j-launcher-0-0"])
    assert env_of(pods["j-launcher-0-0"])["OMPI_MCA_orte_set_default_slots"] == "2"


def test_what_trainer_runs_without_an_effect_runs_with_a_warning():
    first = replicated("model-initializer", completionMode="NonIndexed")
    job = merged(
        runtime(first, replicated()),
        trainer={"numNodes": 2},
        initializer={"model": {"storageUri": "hf://a/b"}},
    )

    assert list(warnings(job)) == ["spec.trainer.numNodes", "spec.initializer.model"]


@pytest.mark.parametrize(
    ("policy", "total", "rank"),
    [("torch", "PET_NNODES", "PET_NODE_RANK"), ("jax", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID")],
)
def test_the_nodes_are_divided_among_slices_and_ranked_across_them(policy, total, rank):
    job = merged(runtime(trainer(copies=2), policy={policy: {}}), trainer={"numNodes": 4})

    def rank_of(pod):
        [source] = (each["valueFrom"] for each in main(pod)["env"] if each["name"] == rank)
        return pod["metadata"]["annotations"][source["fieldRef"]["fieldPath"].split("'")[1]]

    pods = pods_of(job)
    assert list(pods) == ["j-node-0-0", "j-node-0-1", "j-node-1-0", "j-node-1-1"]
    assert [rank_of(pod) for pod in pods.values()] == ["0", "1", "2", "3"]
    assert (env_of(pods["j-node-1-1"])[total], job.kind.world_size(job)) == ("4", 4)


def test_native_gangs_are_refused_by_name():
    template = runtime()
    template["spec"]["scheduling"] = {"schedulingPolicy": {"gang": {}}}

    [(path, problem)] = faults(merged(template)).items()

    assert path == "TrainingRuntime/r spec.scheduling"
    assert "TrainJobWorkloadAwareScheduling" in problem


@pytest.mark.parametrize(
    ("template", "spec", "path"),
    [
        (
            runtime(),
            {"podTemplateOverrides": [override("node", "nod")]},
            "spec.podTemplateOverrides[0].targetJobs[1].name",
        ),
        (
            runtime(),
            {"podTemplateOverrides": [override("node", spec={"containers": [{"name": "x"}]})]},
            "spec.podTemplateOverrides[0].spec.containers[0].name",
        ),
        (
            runtime(gang={"volcano": {}}),
            {"annotations": {VOLCANO_QUEUE: ""}},
            f"spec.annotations[{VOLCANO_QUEUE}]",
        ),
        (runtime(trainer(copies=2)), {"trainer": {"numNodes": 3}}, "spec.trainer.numNodes"),
        (runtime(trainer(copies=3)), {}, "TrainingRuntime/r spec.mlPolicy.numNodes"),
        (
            runtime(trainer("launcher"), policy={"numNodes": 2, "mpi": {}}),
            {},
            "TrainingRuntime/r spec.mlPolicy.numNodes",
        ),
        (
            runtime(name="t-llama3.2-1b"),
            {"trainer": {"command": ["tune", "run"], "numProcPerNode": "gpu"}},
            "TrainingRuntime/t-llama3.2-1b spec.mlPolicy.numNodes",
        ),
        (mpi_runtime(), {"trainer": {"numProcPerNode": "gpu"}}, "spec.trainer.numProcPerNode"),
        (runtime(), {"trainer": {"numProcPerNode": "2"}}, "spec.trainer.numProcPerNode"),
    ],
)
def test_a_fault_is_where_its_value_was_written(template, spec, path):
    assert list(faults(merged(template, **spec))) == [path]


def test_a_warning_is_where_its_value_was_written():
    pipe = ["sh", "-c", "python train.py | tee log"]
    piped = runtime(trainer(container={"command": pipe}))
    marks = {"annotations": {"trainwarden.io/recovery": "auto"}}

    assert list(warnings(merged(runtime(), trainer={"command": pipe}))) == ["spec.trainer.command"]
    [path] = warnings(merged(piped, trainer={"image": "mine"}))
    assert path.startswith("TrainingRuntime/r spec.")
    [path] = warnings(merged(runtime(), podTemplateOverrides=[override("node", metadata=marks)]))
    assert path == "spec.podTemplateOverrides[0].metadata.annotations[trainwarden.io/recovery]"
