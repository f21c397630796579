"""`trainwarden convert`."""

import json
import re

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from controller.api.failure_policy import parse_rules
from tests.support.jobs import ROOT, example, job, mpi, pytorch, recovering, role
from trainwarden.cli import main
from trainwarden.validate import offline
from trainwarden.validate.documents import Reader
from trainwarden.validate.rendering import to_yaml

UNLIMITED = 2**31 - 1
GPU = {"resources": {"limits": {"nvidia.com/gpu": 2}}}
MASTER, WORKER = "spec.pytorchReplicaSpecs.Master", "spec.pytorchReplicaSpecs.Worker"
CONTAINER = "template.spec.containers[0]"


def run(*documents, flags=()):
    text = "---\n".join(d if isinstance(d, str) else to_yaml([d]) for d in documents)
    return CliRunner().invoke(main, ["convert", "-", *flags], input=text, catch_exceptions=False)


def findings(result, severity):
    """The words of each, by path."""
    found = {}
    for path, words in re.findall(rf"^<stdin>:\d+: {severity}: (\S+): (.*)$", result.stderr, re.M):
        found[path] = f"{found.get(path, '')}{words}\n"
    return found


class Converted:
    def __init__(self, *documents, flags=()):
        result = run(*documents, flags=flags)
        assert result.exit_code == 0, result.stderr
        *self.others, self.runtime, self.job = yaml.safe_load_all(result.stdout)
        self.warnings = findings(result, "warning")
        self.trainer = self.job["spec"]["trainer"]
        self.jobset = self.runtime["spec"]["template"]["spec"]
        self.jobs = {e["name"]: e["template"]["spec"] for e in self.jobset["replicatedJobs"]}

    def pod(self, name="node"):
        return self.jobs[name]["template"]["spec"]

    def env(self, name="node", *, index=0, job_name="j", container=0, **of_policy):
        """As the kubelet resolves it, after the policy has replaced entries where they stand."""
        fields = {
            "metadata.labels['jobset.sigs.k8s.io/jobset-name']": job_name,
            "metadata.annotations['batch.kubernetes.io/job-completion-index']": str(index),
        }
        seen = {}
        for each in self.pod(name)["containers"][container]["env"]:
            assert each["name"] not in seen
            if "valueFrom" in each:
                value = fields.get(each["valueFrom"]["fieldRef"]["fieldPath"])
            else:
                value = re.sub(r"\$\((\w+)\)", lambda m: seen.get(m[1], m[0]), each["value"])
            seen[each["name"]] = of_policy.get(each["name"], value)
        return seen


def errors(*documents):
    result = run(*documents)
    assert (result.exit_code, result.stdout) == (1, "")
    return findings(result, "error")


def jax(worker=None, **spec):
    return job("JAXJob", "jaxReplicaSpecs", "jax", "j", {"Worker": worker or role(2)}, **spec)


def mpi_v1(*arguments, **spec):
    return {**mpi(*arguments, **spec), "apiVersion": "kubeflow.org/v1"}


def pair(master, worker):
    return pytorch(roles={"Master": role(container=master), "Worker": role(container=worker)})


def env(**values):
    return {"env": [{"name": name, "value": value} for name, value in values.items()]}


@pytest.mark.parametrize(
    "name", ["pytorch-ddp", "pytorch-gang-restart", "jax-psum", "xgboost-train"]
)
def test_each_node_of_an_example_has_the_script_and_variables_of_its_old_pod(name):
    *others, source = example(f"{name}.yaml")
    new = Converted((ROOT / "examples" / f"{name}.yaml").read_text())
    old = offline.check(offline.kind_of(source, ""), source, "default").job
    replicas = [(r, index) for r in old.roles.values() for index in range(r.replicas)]

    assert new.others == others
    assert new.trainer["numNodes"] == len(replicas)
    for node, (old_role, index) in enumerate(replicas):
        [container] = old.kind.pod(old, old_role, index)["spec"]["containers"]
        assert new.trainer["command"] == container["command"]
        wanted = {e["name"]: e["value"] for e in container["env"] if "value" in e}
        text = json.dumps({k: v for k, v in wanted.items() if not k.startswith("PET_")})
        for position, (each, i) in enumerate(replicas):
            text = text.replace(old.pod_name(each.name, i), f"renamed-node-0-{position}.renamed")
        wanted = json.loads(text.replace("23456", "29500"))
        assert wanted.items() <= new.env(index=node, job_name="renamed").items()


def test_the_job_names_its_runtime_which_has_what_upstream_requires():
    source = pytorch(nprocPerNode="1")
    source["metadata"] |= {"namespace": "team", "labels": {"kueue.x-k8s.io/queue-name": "q"}}
    new = Converted(source)

    assert new.job["metadata"] == source["metadata"]
    assert new.job["spec"] == {
        "runtimeRef": {"apiGroup": "trainer.kubeflow.org", "kind": "TrainingRuntime", "name": "j"},
        "trainer": {"numNodes": 3, "numProcPerNode": 1},
    }
    framework = {"trainer.kubeflow.org/framework": "torch"}
    assert new.runtime["metadata"] == {"name": "j", "namespace": "team", "labels": framework}
    [node] = new.jobset["replicatedJobs"]
    ancestor = {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}
    assert node["template"]["metadata"]["labels"] == ancestor
    assert list(new.warnings) == [MASTER]


def test_the_size_follows_num_nodes_or_else_a_warning_says_so():
    assert Converted(pytorch()).env(PET_NNODES="7")["WORLD_SIZE"] == "7"
    assert Converted(jax()).env(JAX_NUM_PROCESSES="7")["NUM_PROCESSES"] == "7"
    several = Converted(pytorch(nprocPerNode="4"))
    assert several.env()["WORLD_SIZE"] == "12"
    assert "WORLD_SIZE" in several.warnings[f"{WORKER}.replicas"]


def test_auto_is_only_the_same_with_gpus():
    assert "each CPU" in Converted(pytorch()).warnings["spec.nprocPerNode"]
    new = Converted(pair(GPU, GPU))
    assert "spec.nprocPerNode" not in new.warnings
    assert new.trainer["resourcesPerNode"] == {"limits": {"nvidia.com/gpu": "2"}}


def test_overridden_variables_are_named_and_their_readers_keep_their_values():
    entries = [("MASTER_PORT", "1"), ("P", "a"), ("P", "$(P):$(MASTER_PORT)"), ("PET_NNODES", "9")]
    container = {"env": [{"name": name, "value": value} for name, value in entries]}
    new = Converted(pytorch(roles={"Master": role(container=container)}))

    assert {"P": "a:1", "MASTER_PORT": "29500", "PET_NNODES": "1"}.items() <= new.env().items()
    left_out = [path for path in new.warnings if ".env[" in path]
    assert left_out == [f"{MASTER}.{CONTAINER}.env[{index}]" for index in (0, 1, 3)]


def test_a_value_that_beats_our_default_is_kept():
    new = Converted(pytorch(roles={"Master": role(container=env(PYTHONUNBUFFERED="0"))}))

    assert new.env()["PYTHONUNBUFFERED"] == "0"
    assert not [path for path in new.warnings if ".env[" in path]


def test_sidecars_keep_their_variables_and_references_follow_the_rename():
    limit = {"resourceFieldRef": {"containerName": "pytorch", "resource": "limits.cpu"}}
    volume = {"name": "v", "downwardAPI": {"items": [{"path": "cpu", **limit}]}}
    master = role(sidecars=[{"name": "board", "image": "b"}], volumes=[volume], hostNetwork=True)
    default = "kubectl.kubernetes.io/default-container"
    master["template"]["metadata"] = {"annotations": {default: "pytorch"}}
    new = Converted(pytorch(roles={"Master": master}))

    assert new.env(container=1)["MASTER_ADDR"] == "j-node-0-0.j"
    targets = new.runtime["spec"]["mlPolicy"]["torch"]["envInjection"]["targets"]
    assert targets == [{"jobName": "node", "containerNames": ["board"]}]
    assert "pytorch" not in json.dumps(new.jobs)
    assert new.pod()["dnsPolicy"] == "ClusterFirstWithHostNet"


def test_an_elastic_job_keeps_its_rendezvous():
    policy = {"minReplicas": 1, "maxReplicas": 4, "maxRestarts": 5, "nProcPerNode": 2}
    new = Converted(pytorch(roles={"Worker": role(3)}, elasticPolicy=policy))

    assert new.trainer == {"numNodes": 3, "numProcPerNode": 2}
    wanted = {"PET_RDZV_ENDPOINT": "j-node-0-0.j:23456", "PET_MAX_RESTARTS": "5"}
    assert wanted.items() <= new.env().items()
    assert set(new.warnings) == {
        f"spec.elasticPolicy{e}" for e in ("", ".minReplicas", ".maxReplicas")
    }


def test_each_difference_of_the_worker_is_named():
    master = role(container={"args": ["--save=/m"], **env(A="1", B="1")}, nodeSelector={"a": "b"})
    worker = role(
        2, "ExitCode", container=env(C="1", A="2"), sidecars=[{"name": "s", "image": "s"}]
    )
    new = Converted(pytorch(roles={"Master": master, "Worker": worker}))

    assert new.trainer["args"] == ["--save=/m"]
    assert {path.removeprefix(f"{WORKER}.") for path in new.warnings if WORKER in path} == {
        "restartPolicy",
        "template.spec.nodeSelector.a",
        "template.spec.containers[1]",
        *(f"{CONTAINER}.{each}" for each in ("args", "env", "env[0]", "env[1].value")),
    }


@pytest.mark.parametrize(
    ("master", "worker", "field"),
    [
        ({"image": "a"}, {"image": "b"}, "image"),
        ({}, GPU, "resources"),
        ({"command": ["python", "a.py"]}, {"command": ["python", "b.py"]}, "command"),
        ({"args": ["--node_rank=0"]}, {"args": ["--node_rank=1"]}, "args"),
        ({"args": ["--node_rank", "0"]}, {"args": ["--node_rank", "1"]}, "args"),
        (env(MODE="master"), env(MODE="worker"), "env"),
    ],
)
def test_a_worker_that_would_not_train_as_a_master_is_refused(master, worker, field):
    assert list(errors(pair(master, worker))) == [f"{WORKER}.{CONTAINER}.{field}"]


@pytest.mark.parametrize(
    ("restart", "limit", "wanted"),
    [
        ("Never", None, ("Never", 0, None)),
        ("Never", 3, ("Never", 0, None)),
        ("OnFailure", None, ("OnFailure", UNLIMITED, None)),
        ("OnFailure", 0, ("OnFailure", 0, None)),
        ("Always", 3, ("OnFailure", 3, None)),
        (
            "ExitCode",
            3,
            ("Never", 3, {"containerName": "node", "operator": "In", "values": [*range(1, 128)]}),
        ),
    ],
)
def test_restart_policies(restart, limit, wanted):
    new = Converted(jax(role(2, restart), policy={"backoffLimit": limit}))
    rules = new.jobs["node"].get("podFailurePolicy", {}).get("rules", ())
    fatal = next((rule["onExitCodes"] for rule in rules if rule["action"] == "FailJob"), None)

    assert (new.pod()["restartPolicy"], new.jobs["node"]["backoffLimit"], fatal) == wanted
    assert bool(new.warnings) == ((restart, limit) in (("Never", 3), ("Always", 3)))


def test_a_count_rule_under_never_keeps_its_retries_and_grants_no_others():
    rules = [{"action": "Count", "onExitCodes": {"values": [3]}}]
    source = recovering(jax(policy={"backoffLimit": 2}), failure_policy=rules)
    new = Converted(source)

    assert new.job["metadata"] == source["metadata"]
    assert new.jobs["node"]["backoffLimit"] == 2
    fail = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}
    assert new.jobs["node"]["podFailurePolicy"]["rules"][-1] == fail


def test_the_failure_policy_gets_the_new_names():
    def rule(container, *roles):
        codes = {"containerName": container, "values": [3]}
        return {"action": "FailJob", "onExitCodes": codes, **({"onRoles": roles} if roles else {})}

    def check(source, old, wanted):
        new = Converted(recovering(source, failure_policy=old))
        text = new.job["metadata"]["annotations"]["trainwarden.io/failure-policy"]
        assert parse_rules(text) == parse_rules(json.dumps(wanted))
        return new.warnings.get("metadata.annotations[trainwarden.io/failure-policy]", "")

    assert "all nodes" in check(pytorch(), [rule("pytorch", "master")], [rule("node", "node")])
    assert "left out" in check(pytorch(roles={"Master": role()}), [rule("", "Worker")], [])
    named = mpi(roles={"Launcher": role(container={"name": "run"}), "Worker": role()})
    old = [rule("run"), rule("main", "Worker")]
    assert not check(named, old, [rule("node", "launcher"), rule("node", "node")])


def test_the_run_policy_is_found_in_its_older_place_too():
    policy = {"suspend": True, "managedBy": "kueue.x-k8s.io/multikueue", "cleanPodPolicy": "All"}
    new = Converted(pytorch(policy=policy, activeDeadlineSeconds=60, ttlSecondsAfterFinished=0))

    wanted = {"suspend": True, "managedBy": policy["managedBy"], "activeDeadlineSeconds": 60}
    assert wanted.items() <= new.job["spec"].items()
    assert new.jobset["ttlSecondsAfterFinished"] == 0
    assert {"spec.ttlSecondsAfterFinished", "spec.runPolicy.cleanPodPolicy"} < set(new.warnings)


def test_a_gang_needs_the_name_of_its_scheduler():
    path = "spec.runPolicy.schedulingPolicy"
    gang = {"queue": "q", "minAvailable": 2, "scheduleTimeoutSeconds": 5}
    source = jax(policy={"schedulingPolicy": gang})
    assert "--gang-scheduler-name" in Converted(source).warnings[path]

    volcano = Converted(source, flags=["--gang-scheduler-name=volcano"])
    assert volcano.runtime["spec"]["podGroupPolicy"] == {"volcano": {}}
    queue = {"scheduling.volcano.sh/queue-name": "q"}
    assert volcano.runtime["spec"]["template"]["metadata"] == {"annotations": queue}
    assert list(volcano.warnings) == [f"{path}.scheduleTimeoutSeconds"]

    other = Converted(source, flags=["--gang-scheduler-name=plugins"])
    assert other.runtime["spec"]["podGroupPolicy"]["coscheduling"] == {"scheduleTimeoutSeconds": 5}
    assert other.pod()["schedulerName"] == "plugins"
    assert list(other.warnings) == [f"{path}.queue"]


@pytest.mark.parametrize(("least", "is_lost"), [(3, False), (2, True)])
def test_kais_gang_is_kept_and_only_a_smaller_one_is_lost(least, is_lost):
    roles = {
        "Master": role(schedulerName="kai-scheduler"),
        "Worker": role(2, schedulerName="kai-scheduler"),
    }
    converted = Converted(
        pytorch(roles=roles, policy={"schedulingPolicy": {"minAvailable": least}})
    )

    assert converted.pod()["schedulerName"] == "kai-scheduler"
    lost = [words for path, words in converted.warnings.items() if "schedulingPolicy" in path]
    assert ["all its training pods" in each for each in lost] == [True] * is_lost


def test_the_mpi_example_keeps_its_commands_and_its_entrypoints_variable():
    [source] = example("mpi-pi.yaml")
    old = {
        k: v["template"]["spec"]["containers"][0]
        for k, v in source["spec"]["mpiReplicaSpecs"].items()
    }
    new = Converted(source)

    assert new.trainer == {"numNodes": 2, "numProcPerNode": 1, "args": old["Launcher"]["args"]}
    assert new.pod()["containers"][0]["command"] == old["Worker"]["command"]
    assert new.runtime["spec"]["mlPolicy"]["mpi"]["sshAuthMountPath"] == "/home/mpiuser/.ssh"
    assert new.env("launcher")["K_MPI_JOB_ROLE"] == "launcher"
    assert new.jobset["successPolicy"]["targetReplicatedJobs"] == ["launcher"]
    assert new.jobs["launcher"]["backoffLimit"] == 6
    assert "Service" in new.warnings["metadata.name"]


def test_a_launcher_that_is_a_host_is_the_first_unless_it_waits():
    first = Converted(mpi(runLauncherAsWorker=True, slotsPerWorker=4))
    assert first.trainer == {"numNodes": 3, "numProcPerNode": 4}
    assert list(first.jobs) == ["launcher", "node"]
    assert "NVIDIA_VISIBLE_DEVICES" not in first.env("launcher")

    last = Converted(mpi(runLauncherAsWorker=True, launcherCreationPolicy="WaitForWorkersReady"))
    assert last.jobset["replicatedJobs"][1]["dependsOn"] == [{"name": "node", "status": "Ready"}]
    assert "rank 0" in last.warnings["spec.mpiReplicaSpecs.Launcher"]


def test_mpi_workers_restart_free_or_with_the_whole_job():
    restarting = mpi(roles={"Launcher": role(), "Worker": role(2, "OnFailure")})
    assert Converted(restarting).jobs["node"]["backoffLimit"] == UNLIMITED
    assert Converted(recovering(mpi(), restart_scope="job")).jobs["node"]["backoffLimit"] == 6


def test_the_workers_of_mpijob_v1_run_sshd_in_their_main_container():
    sleeper = {"name": "mpi", "image": "i", "command": ["sleep", "1d"]}
    roles = {"Launcher": role(), "Worker": role(2, sidecars=[sleeper])}
    new = Converted(mpi_v1(roles=roles, mainContainer="mpi"))

    commands = {each["name"]: each["command"][0] for each in new.pod()["containers"]}
    assert commands == {"main": "sleep", "node": "/usr/sbin/sshd"}
    assert "SSH" in new.warnings["apiVersion"]
    assert new.jobs["launcher"]["backoffLimit"] == 0


def test_what_no_rule_takes_is_reported():
    source = mpi(roles={"Launcher": role(hostname="h"), "Worker": role(), "Extra": role()})
    source["metadata"] |= {"uid": "1", "annotations": {"trainwarden.io/restart-count": "2"}}
    source["spec"]["mpiReplicaSpecs"]["Worker"]["template"]["metadata"] = {"name": "n"}
    new = Converted({**source, "status": {"startTime": "2026-01-01T00:00:00Z"}})

    assert new.job["metadata"] == {"name": "j"}
    assert {path for path, words in new.warnings.items() if "is left out" in words} == {
        "status",
        "metadata.uid",
        "metadata.annotations[trainwarden.io/restart-count]",
        "spec.mpiReplicaSpecs.Extra",
        "spec.mpiReplicaSpecs.Launcher.template.spec.hostname",
        "spec.mpiReplicaSpecs.Worker.template.metadata.name",
    }


def test_old_host_names_and_labels_are_found_in_the_whole_file():
    config = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"run.sh": "ping j-worker-1"}}
    selector = {"spec": {"selector": {"training.kubeflow.org/job-name": "j"}}, "kind": "Service"}
    container = {"args": ["--store=j-master-0:80", "--data=obj-master-0"]}
    warnings = Converted(config, selector, pair(container, container)).warnings

    assert "j-node-0-2.j" in warnings["data.run.sh"]
    assert "jobset-name" in warnings["spec.selector.training.kubeflow.org/job-name"]
    assert "j-node-0-0.j" in warnings[f"{MASTER}.{CONTAINER}.args[0]"]
    assert f"{MASTER}.{CONTAINER}.args[1]" not in warnings


@pytest.mark.parametrize(
    ("documents", "path"),
    [
        (example("tensorflow-mirrored.yaml"), "kind"),
        (example("mpich-pi.yaml"), "spec.mpiImplementation"),
        ([mpi(slotsPerWorker=0)], "spec.slotsPerWorker"),
        ([mpi_v1("1st")], "metadata.name"),
        ([mpi_v1(mainContainer="other")], "spec.mainContainer"),
        (
            [mpi(roles={"Launcher": role(command="horovodrun /etc/mpi/discover_hosts.sh")})],
            f"spec.mpiReplicaSpecs.Launcher.{CONTAINER}.command",
        ),
        ([pytorch("j" * 49)], "metadata.name"),
        ([pytorch(), jax()], "metadata.name"),
        ([jax(), pytorch("k", {"Worker": role(-1)})], f"{WORKER}.replicas"),
        ([pair({"args": [None]}, {})], f"{MASTER}.{CONTAINER}.args[0]"),
        (
            [pytorch(roles={"Master": role(sidecars=[{"name": "node", "image": "i"}])})],
            f"{MASTER}.template.spec.containers[1].name",
        ),
    ],
)
def test_refusals_name_the_field_and_print_no_yaml(documents, path):
    assert list(errors(*documents)) == [path]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "<stdin>: error: has no PyTorchJob"),
        ("a: 1\nb: [", "error: is not YAML"),
        ("- 1", "<stdin>:1: error: is not an object"),
    ],
)
def test_a_file_without_a_job_is_an_error(text, words):
    result = run(text)
    assert (result.exit_code, result.stdout) == (1, "")
    assert words in result.stderr


def test_a_finding_has_its_file_and_line(tmp_path):
    path = tmp_path / "job.yaml"
    missing = CliRunner().invoke(main, ["convert", str(path)])
    assert missing.stderr == f"{path}: error: cannot be read: No such file or directory\n"

    path.write_text("# Copied.\nstatus: {a: 1}\n" + to_yaml([jax()]))
    result = CliRunner().invoke(main, ["convert", str(path)])
    assert result.stderr.startswith(f"{path}:2: warning: status: is left out")


def test_strict_fails_on_a_warning_and_prints_no_yaml():
    assert Converted(jax(), flags=["--strict"]).job["kind"] == "TrainJob"
    result = run(pytorch(), flags=["--strict"])
    assert (result.exit_code, result.stdout) == (1, "")


def test_a_script_is_a_block_even_with_tabs_and_trailing_spaces():
    assert to_yaml([{"a": "if é: \n\tpass\n", "b": "y"}]) == 'a: |\n  if é: \n  \tpass\nb: "y"\n'


TRICKY = ["y", "n", "on", "1e3", "0o7", "1_0", ".inf", "~", "<<", "---", "...", "#", ": ", "\x85"]
TEXTS = st.lists(st.sampled_from([*TRICKY, *" \t\n\r\n"]) | st.text(max_size=2)).map("".join)


@given(st.lists(st.dictionaries(TEXTS, TEXTS | st.lists(TEXTS), min_size=1), max_size=3))
def test_kubectl_reads_back_what_is_written(objects):
    assert [each.value for each in Reader().documents(to_yaml(objects).encode())] == objects
