"""The pods that a TrainJob and its runtime make together."""

from hashlib import sha1

import pytest

from controller.api.roles import ReplicaIndexes
from controller.settings import JobSettings
from tests.support.jobs import env_of
from tests.support.trainjobs import (
    JOBSET,
    KUEUE,
    merged,
    mpi_runtime,
    patch,
    pods_of,
    replicated,
    runtime,
    trainer,
    trainjob,
    with_initializer,
)

GPU = "nvidia.com/gpu"
INDEX = "batch.kubernetes.io/job-completion-index"
MOUNT = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}


def first(template, name="j-node-0-0", **spec):
    return pods_of(merged(template, **spec))[name]


def main(pod):
    return pod["spec"]["containers"][0]


def variables(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def test_a_pod_has_the_names_and_labels_that_jobset_gives():
    side = replicated("side", copies=2, parallelism=3) | {"groupName": "others"}
    coordinator = {"replicatedJob": "node", "podIndex": 1}
    pods = pods_of(merged(runtime(trainer(), side, coordinator=coordinator)))

    pod = pods["j-side-1-2"]
    assert len(pods) == 8
    assert (pod["spec"]["hostname"], pod["spec"]["subdomain"]) == ("j-side-1-2", "j")
    assert pod["spec"]["restartPolicy"] == "OnFailure"
    expected = {
        "jobset-name": "j",
        "jobset-uid": "u",
        "replicatedjob-name": "side",
        "replicatedjob-replicas": "2",
        "job-index": "1",
        "global-replicas": "3",
        "job-global-index": "2",
        "group-name": "others",
        "group-replicas": "2",
        "job-group-index": "1",
        "restart-attempt": "0",
        "job-key": sha1(b"ns/j-side-1").hexdigest(),
        "coordinator": "j-node-0-1.j",
    }
    for place in (pod["metadata"]["labels"], pod["metadata"]["annotations"]):
        assert {k.removeprefix(JOBSET): v for k, v in place.items() if JOBSET in k} == expected
        assert place[INDEX] == "2"
    assert pod["metadata"]["labels"]["batch.kubernetes.io/job-name"] == "j-side-1"
    assert INDEX in main(pod)["env"][-1]["valueFrom"]["fieldRef"]["fieldPath"]


def test_the_jobs_fields_replace_the_runtimes_one_by_one():
    own = {"command": ["a"], "args": ["b"], "env": variables(A="1", B="2")}
    own["resources"] = {"limits": {GPU: 4, "memory": "1Gi"}}
    given = {"command": ["c"], "env": variables(C="3", A="4")}
    given["resourcesPerNode"] = {"limits": {"memory": "2Gi"}, "claims": [{"name": "imex"}]}

    container = main(first(runtime(trainer(container=own), policy={}), trainer=given))

    assert (container["command"], container["args"]) == (["c"], ["b"])
    assert container["env"][:3] == variables(A="4", B="2", C="3")
    assert container["resources"] == {
        "limits": {GPU: "4", "memory": "2Gi"},
        "claims": [{"name": "imex"}],
    }


def test_torch_has_the_real_address_without_a_trainer_and_keeps_other_ports():
    ports = [{"containerPort": 80}]
    template = runtime(trainer("main", container={"ports": ports}), network={"subdomain": "net"})

    pod = first(template, "j-main-0-1")

    assert env_of(pod) == {
        "PET_NNODES": "2",
        "PET_NPROC_PER_NODE": "1",
        "PET_NODE_RANK": "",
        "PET_MASTER_ADDR": "j-main-0-0.net",
        "PET_MASTER_PORT": "29500",
        "JOB_COMPLETION_INDEX": "",
    }
    assert main(pod)["ports"] == [*ports, {"containerPort": 29500}]


@pytest.mark.parametrize(
    ("own", "given", "processes", "workers"),
    [
        ({}, {"requests": {"cpu": "2500m"}}, "3", "2"),
        ({"limits": {GPU: 4}}, {"requests": {"memory": "1Gi"}}, "auto", "8"),
        (
            {},
            {"limits": {"nvidia.com/gpumem": 8000, GPU: 2, "nvidia.com/gpucores": 50}},
            "auto",
            "4",
        ),
        ({}, {"limits": {"nvidia.com/mig-1g.5gb": 3}}, "auto", "6"),
    ],
)
def test_processes_follow_the_merged_devices_or_else_the_cores(own, given, processes, workers):
    def env(policy):
        template = runtime(trainer(container={"resources": own}), policy={policy: {}})
        return env_of(first(template, trainer={"numNodes": 2, "resourcesPerNode": given}))

    assert env("torch")["PET_NPROC_PER_NODE"] == processes
    assert env("xgboost")["DMLC_NUM_WORKER"] == workers


def test_a_job_may_override_what_the_jax_policy_sets():
    given = {"numNodes": 3, "env": variables(JAX_COORDINATOR_ADDRESS="other:1")}

    env = env_of(first(runtime(policy={"jax": {}}), trainer=given))

    assert (env["JAX_NUM_PROCESSES"], env["JAX_COORDINATOR_ADDRESS"]) == ("3", "other:1")


def test_torchs_variables_reach_the_containers_that_the_runtime_names():
    init = {"initContainers": [{"name": "check", "image": "i"}]}
    targets = [{"jobName": "node", "containerNames": ["check"]}]
    policy = {"torch": {"envInjection": {"targets": targets}}}

    [check] = first(runtime(trainer(pod=init), policy=policy))["spec"]["initContainers"]

    assert [each["name"][:4] for each in check["env"]] == ["PET_"] * 5 + ["JOB_"]


@pytest.mark.parametrize(
    ("name", "nodes", "gpus", "args", "words"),
    [
        (
            "llama3.2-1b",
            1,
            1,
            [],
            "full_finetune_single_device --config llama3_2/1B_full_single_device",
        ),
        (
            "qwen2.5-1.5b",
            1,
            2,
            ["model.lora_attn_modules=[q]"],
            "RDZV lora_finetune_distributed --config qwen2_5/1.5B_lora",
        ),
        (
            "llama3.2-3b",
            1,
            1,
            ["model.quantize_base=True"],
            "lora_finetune_single_device --config llama3_2/3B_qlora_single_device",
        ),
        (
            "llama3.3-70b",
            2,
            8,
            [],
            "RDZV full_finetune_distributed --config llama3_3/70B_full_multinode",
        ),
    ],
)
def test_torchtune_gets_the_recipe_for_its_shape(name, nodes, gpus, args, words):
    own = {"command": ["tune", "run", "x", "output_dir=/o"], "resources": {"limits": {GPU: gpus}}}
    template = runtime(trainer(container=own), name=f"torchtune-{name}")

    pod = first(template, trainer={"command": ["tune", "run"], "args": args, "numNodes": nodes})

    words = words.replace("RDZV", "--rdzv_endpoint=j-node-0-0.j:29500")
    assert " ".join(main(pod)["command"]) == f"tune run {words} output_dir=/o"
    assert "PET_MASTER_ADDR" not in env_of(pod)


def test_mpi_workers_get_the_jobs_image_and_keep_their_command():
    template = mpi_runtime(workers={"container": {"command": ["sshd"]}})
    given = {"image": "mine", "command": ["mpirun"], "env": variables(A="1")}
    job = merged(template, trainer=given | {"resourcesPerNode": {"limits": {GPU: 4}}})

    pods = pods_of(job)

    assert list(pods) == ["j-node-0-0", "j-node-0-1", "j-launcher-0-0"]
    worker, launcher = pods["j-node-0-1"], pods["j-launcher-0-0"]
    assert (main(worker)["image"], main(worker)["command"], env_of(worker)["A"]) == (
        "mine",
        ["sshd"],
        "1",
    )
    assert main(launcher)["command"] == ["mpirun"]
    assert env_of(launcher)["OMPI_MCA_orte_set_default_slots"] == "4"
    *_, hostfile = job.kind.attachments(job, ReplicaIndexes())
    assert hostfile.content["data"]["hostfile"].count(" slots=4\n") == 3


@pytest.mark.parametrize(
    ("path", "context", "mode"),
    [
        ("/root/.ssh", {}, 0o600),
        ("/home/a/.ssh", {"fsGroup": 1}, 0o640),
        ("/home/a/.ssh", {}, 0o644),
    ],
)
def test_the_ssh_key_is_as_private_as_its_user_can_still_read(path, context, mode):
    workers = {"pod": {"securityContext": context}}

    [volume] = first(mpi_runtime(workers=workers, mpi={"sshAuthMountPath": path}))["spec"][
        "volumes"
    ]

    assert volume["secret"]["items"][0] == {"key": "ssh-privatekey", "path": "id_rsa", "mode": mode}


def test_an_initializer_gets_its_uri_variables_secret_and_claim():
    claim = {"metadata": {"name": "data"}, "spec": {}}
    template = with_initializer(container=MOUNT, volumeClaimPolicies=[{"templates": [claim]}])
    dataset = {"storageUri": "s3://b/k", "env": variables(A="1"), "secretRef": {"name": "keys"}}

    pods = pods_of(merged(template, initializer={"dataset": dataset}))

    pod = pods["j-dataset-initializer-0-0"]
    assert main(pod)["env"][:2] == variables(STORAGE_URI="s3://b/k", A="1")
    assert main(pod)["envFrom"] == [{"secretRef": {"name": "keys"}}]
    assert pod["spec"]["volumes"] == [
        {"name": "data", "persistentVolumeClaim": {"claimName": "data-j"}}
    ]
    assert "volumes" not in pods["j-node-0-0"]["spec"]


def test_patches_merge_in_order_and_only_kueue_adds_to_tolerations():
    own = {
        "nodeSelector": {"a": "1"},
        "tolerations": [{"key": "own"}],
        "securityContext": {"runAsUser": 1},
        "volumes": [{"name": "data", "emptyDir": {}}, {"name": "other", "emptyDir": {}}],
    }
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "c"}}
    mounts = [{"name": "data", "mountPath": "/data", "readOnly": True}]
    patches = [
        patch(nodeSelector={"b": "1"}, tolerations=[{"key": "team"}], volumes=[claim]),
        patch(
            "a.test/b",
            securityContext={"fsGroup": 2},
            containers=[{"name": "node", "volumeMounts": mounts}],
        ),
        patch(KUEUE, nodeSelector={"b": "2"}, tolerations=[{"key": "flavor"}]),
    ]
    template = runtime(trainer(pod=own, container=MOUNT))

    spec = first(template, runtimePatches=patches)["spec"]

    assert spec["nodeSelector"] == {"a": "1", "b": "2"}
    assert spec["tolerations"] == [{"key": "team"}, {"key": "flavor"}]
    assert spec["securityContext"] == {"runAsUser": 1, "fsGroup": 2}
    assert spec["volumes"] == [claim, own["volumes"][1]]
    assert spec["containers"][0]["volumeMounts"] == mounts
    assert first(template)["spec"]["nodeSelector"] == {"a": "1"}


def group_of(job, **progress):
    return job.kind.pod_group(job, ReplicaIndexes(**progress), {})


def test_a_gang_counts_only_the_pods_that_start_together():
    gpus = {"container": {"resources": {"limits": {GPU: 2}, "requests": {"memory": "1Gi"}}}}
    job = merged(with_initializer(node=gpus, gang={"coscheduling": {}}))
    assert group_of(job) is None
    assert group_of(job, succeeded={"dataset-initializer-0": {0}}).content["spec"] == {
        "minMember": 2,
        "minResources": {GPU: "4", "memory": "2Gi"},
        "scheduleTimeoutSeconds": 60,
    }

    job = merged(mpi_runtime(workers=gpus, launcher=gpus, gang={"volcano": {}}))
    spec = group_of(job).content["spec"]
    assert (spec["minMember"], spec["minResources"][GPU]) == (2, "6")
    assert group_of(job, running={"node-0": [0, 1]}).content["spec"]["minMember"] == 3


def faults_of(template, **spec):
    return " ".join(map(str, merged(template, **spec).faults))


NEVER = {"restartPolicy": "Never"}
TOPOLOGY = "alpha.jobset.sigs.k8s.io/node-selector"
ON_INDEX = {"rules": [{"action": "FailIndex", "onExitCodes": {"operator": "In", "values": [1]}}]}
BY_NODE_LABELS = {
    "manager": "a.test/b",
    "trainingRuntimeSpec": {"template": {"metadata": {"annotations": {TOPOLOGY: "true"}}}},
}
TUNE = {"command": ["tune", "run"]}


def succeeding_by(rule):
    return runtime(trainer(successPolicy={"rules": [rule]}))


@pytest.mark.parametrize(
    ("template", "spec", "words"),
    [
        (runtime(trainer(maxFailedIndexes=1)), {}, "maxFailedIndexes: needs backoffLimitPerIndex"),
        (runtime(trainer(pod=NEVER, podFailurePolicy=ON_INDEX)), {}, "FailIndex needs backoffL"),
        (succeeding_by({}), {}, "rules[0]: must have succeededCount, or at least one of"),
        (succeeding_by({"succeededIndexes": "1-0"}), {}, "rules[0]: must have succeededCount"),
        (succeeding_by({"succeededIndexes": "first"}), {}, "indexes, as in 0,2-5"),
        (succeeding_by({"succeededIndexes": "0-2"}), {}, "has index 2, but node has only 2 pods"),
        (succeeding_by({"succeededCount": 3}), {}, "succeededCount: must be at most 2"),
        (succeeding_by({"succeededCount": 2, "succeededIndexes": "1"}), {}, "must be at most 1"),
        (runtime(trainer(podFailurePolicy=ON_INDEX)), {}, "must be Never with a podFailurePolicy"),
        (
            runtime(failurePolicy={"rules": [{"name": "a", "action": "RestartJob"}]}),
            {},
            "RestartJob is not",
        ),
        (runtime(failurePolicy={"restartStrategy": "InPlaceRestart"}), {}, "InPlaceRestart is not"),
        (runtime(successPolicy={"targetReplicatedJobs": ["nod"]}), {}, "did you mean node?"),
        (runtime(trainer(container={"name": "main"})), {}, 'a container named "node"'),
        (runtime(trainer(container={"image": ""})), {}, "containers[0].image: is required"),
        (mpi_runtime(launcher={"copies": 2}), {}, "replicas: must be 1"),
        (runtime(trainer(copies=0), replicated("a")), {}, "replicas: must be at least 1"),
        (runtime(replicated(copies=300)), {}, "has 300 Jobs"),
        (runtime(trainer(), replicated("a", copies=2, parallelism=6000)), {}, "the limit is 10000"),
        (runtime(), {"trainer": {"numNodes": 0}}, "numNodes: must be at least 1"),
        (runtime(), {"trainer": {"numProcPerNode": -1}}, "numProcPerNode: must be at least 1"),
        (runtime(), {"trainer": {"env": variables(PET_NNODES="1")}}, "cannot be PET_NNODES"),
        (runtime(), {"initializer": {"model": {}}}, "initializer.model: has nothing to apply"),
        (with_initializer(), {"initializer": {"dataset": {}}}, "mounts no volume"),
        (runtime(), {"runtimePatches": [patch(containers=[{"name": "x"}])]}, "node has no x"),
        (runtime(), {"trainer": TUNE}, "must name one of llama3_2/1B"),
        (runtime(name="t-llama3.2-1b"), {"trainer": TUNE}, "numNodes: must be 1"),
    ],
)
def test_what_cannot_run_is_refused_by_its_field(template, spec, words):
    assert words in faults_of(template, **spec)


def test_settings_without_effect_are_warned_of():
    def warnings(template, job=None, **spec):
        parsed = merged(template, job, JobSettings(), **spec)
        assert not parsed.faults
        return [each.path.rpartition(".")[2] for each in parsed.kind.warnings(parsed)]

    memory = {"resourcesPerNode": {"limits": {"memory": "1Gi"}}}
    queued = trainjob(trainer=memory)
    queued["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "q"}
    with_gpus = runtime(trainer(container={"resources": {"limits": {GPU: 1}}}))

    assert (
        warnings(runtime()) == warnings(mpi_runtime()) == warnings(with_gpus, trainer=memory) == []
    )
    assert warnings(with_gpus, queued) == ["resourcesPerNode"]
    assert warnings(mpi_runtime(mpi={"runLauncherAsNode": False}), queued) == ["resourcesPerNode"]
    assert warnings(runtime(policy={"jax": {}}), trainer={"numProcPerNode": 2}) == [
        "numProcPerNode"
    ]
    assert warnings(runtime(gang={"volcano": {}})) == ["schedulerName"]
    assert warnings(runtime(network={"enableDNSHostnames": False})) == ["enableDNSHostnames"]
    assert warnings(runtime(novelty=1)) == ["novelty"]
    assert warnings(runtime(trainer(backoffLimitPerIndex=1))) == ["backoffLimitPerIndex"]
    assert warnings(runtime(trainer(pod=NEVER, backoffLimitPerIndex=1))) == []
    assert warnings(runtime(), runtimePatches=[BY_NODE_LABELS]) == ["io/node-selector]"]


def test_the_node_selector_strategy_takes_the_place_of_the_affinity_rules():
    template = runtime(trainer(pod={"nodeSelector": {"pool": "a"}}))
    exclusive = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "slice"}
    template["spec"]["template"]["metadata"] = {"annotations": exclusive}

    spec = pods_of(merged(template, runtimePatches=[BY_NODE_LABELS]))["j-node-0-1"]["spec"]

    own = {"alpha.jobset.sigs.k8s.io/namespaced-job": "ns_j-node-0"}
    assert spec["nodeSelector"] == {"pool": "a", **own}
    assert [each["key"] for each in spec["tolerations"]] == ["alpha.jobset.sigs.k8s.io/no-schedule"]
    assert "affinity" not in spec
