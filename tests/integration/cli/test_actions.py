"""`submit`, `resubmit`, `suspend`, `resume`, `restart` and `cancel`."""

import json

import pytest
import yaml

from controller.kinds.pytorch import PyTorchJob
from controller.kube.resources import CONFIG_MAPS
from tests.support import trainjobs
from tests.support.api import condition
from tests.support.cli import trainwarden
from tests.support.jobs import env_of, labelled, mpi, pytorch, recovering, role
from tests.support.lifecycle import becomes, phases, restarts, uids, wait_for_pass
from tests.support.outcomes import wait_until_running
from tests.support.waiting import eventually
from trainwarden.validate.documents import Reader

pytestmark = pytest.mark.quick

SCRIPT = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "code"}, "data": {"a": "b"}}


@pytest.fixture
def controller(start_controller):
    return start_controller("--trainjob")


@pytest.fixture
def saved(tmp_path):
    def save(*documents):
        (tmp_path / "job.yaml").write_text(yaml.safe_dump_all(documents))
        return tmp_path / "job.yaml"

    return save


def started(api, kind):
    if kind == "TrainJob":
        job = trainjobs.submit(api)
        trainjobs.wait_until_healthy(api, job)
        return job
    policy = {"cleanPodPolicy": "All", "backoffLimit": 0}
    job = api.create((mpi if kind == "MPIJob" else pytorch)(policy=policy))
    wait_until_running(api, job)
    return job


def test_submit_creates_everything_or_nothing(api, cli, saved):
    broken = pytorch("broken", {"Master": role(2)})
    elsewhere = pytorch() | {"metadata": {"name": "j", "namespace": "default"}}
    unknown = SCRIPT | {"kind": "ConfigMop"}
    for wrong in (broken, elsewhere, unknown, pytorch("good"), {"a": "b"}):
        result = cli("submit", saved(SCRIPT, pytorch("good"), wrong))
        assert (result.returncode, "Nothing was created" in result.stderr) == (1, True), result
    file = saved(pytorch("good"), SCRIPT)
    assert cli("submit", file, "--dry-run").stdout.count("(dry run)") == 2
    assert not api.list(PyTorchJob.resource) and not api.get(CONFIG_MAPS, "code")

    assert cli("submit", file).stdout == "configmap/code applied\npytorchjob/good created\n"

    assert "already exists" in cli("submit", file).stderr
    generated = pytorch() | {"metadata": {"generateName": "try-"}}
    assert "pytorchjob/try-" in cli("submit", saved(SCRIPT, generated)).stdout


def test_submit_follows_several_jobs_and_exits_as_wait_does(controller, cli, saved):
    jobs = (
        pytorch(f"j{code}", {"Master": role(1, "Never", script=f"exit {code} after 2")})
        for code in (0, 3)
    )

    result = cli("submit", "-f", saved(*jobs))

    assert result.returncode == 1
    assert "j0: Succeeded" in result.stdout and "exited with code 3" in result.stdout


def test_a_sweep_is_created_whole_or_not_at_all(api, controller, cli, saved):
    file = saved(
        SCRIPT, pytorch("a", {"Master": role()}), trainjobs.runtime(), trainjobs.trainjob()
    )
    for flag, words in (("RANK=0,1", "RANK cannot be set"), ("PET_NNODES=1,2", "mlPolicy sets")):
        result = cli("submit", file, "--set", flag)
        assert (result.returncode, result.stderr.count(words)) == (1, 1), result
    assert not api.list(PyTorchJob.resource) and not api.get(CONFIG_MAPS, "code")

    result = cli("submit", file, "--set=LR=0.1,1e-4", "--recovery")

    assert result.stdout.splitlines() == [
        "configmap/code applied",
        "trainingruntime/r applied",
        "pytorchjob/a-lr-0-1 created with LR=0.1",
        "pytorchjob/a-lr-1e-4 created with LR=1e-4",
        "trainjob/j-lr-0-1 created with LR=0.1",
        "trainjob/j-lr-1e-4 created with LR=1e-4",
    ]
    assert f"trainwarden logs -l trainwarden.io/sweep=a -n {api.namespace} -f" in result.stderr
    again = cli("resubmit", "a-lr-0-1", "--env=LR=0.2", "--env=NOTE=x,y=z")
    assert again.stdout == "pytorchjob/a-lr-0-2 created\n"
    waited = cli("wait", "-l", "trainwarden.io/sweep=a", "--for=Running")
    assert (waited.returncode, len(waited.stdout.splitlines())) == (0, 5)
    for name, expected in (("j-lr-1e-4", {"LR": "1e-4"}), ("a-lr-0-2", {"NOTE": "x,y=z"})):
        pods = api.children({"metadata": {"name": name}}).values()
        assert pods and all(env_of(pod).items() >= expected.items() for pod in pods)
    annotations = api.get(PyTorchJob.resource, "a-lr-0-2")["metadata"]["annotations"]
    assert annotations["trainwarden.io/recovery"] == "auto"
    assert annotations["sweep.trainwarden.io/values"] == '{"LR": "0.2"}'
    assert "already exists" in cli("submit", file, "--set=LR=0.3,0.1").stderr
    assert len(api.list(PyTorchJob.resource)) == 3


def test_jobs_that_would_save_in_one_folder_are_refused(api, cli, saved):
    def job(folder):
        mounts = {"volumeMounts": [{"name": "v", "mountPath": "/v"}]}
        volumes = [{"name": "v", "hostPath": {"path": "/data"}}]
        master = role(command=f"train --output_dir {folder}", container=mounts, volumes=volumes)
        return saved(pytorch(roles={"Master": master}))

    result = cli("submit", job("/v/out"), "--set=LR=1,2")
    assert (result.returncode, "j-lr-1 and j-lr-2 would both" in result.stderr) == (1, True)

    assert cli("submit", job("/v/$(TRAINWARDEN_JOB_NAME)"), "--set=LR=1,2").returncode == 0
    assert "overwrite" not in cli("resubmit", "j-lr-1", "--env=LR=3").stderr
    assert cli("submit", job("/v/out")).returncode == 0
    assert "may overwrite the files of j" in cli("resubmit", "j", "--env=LR=3").stderr


@pytest.mark.parametrize("kind", ["PyTorchJob", "MPIJob", "TrainJob"])
def test_each_action_on_each_kind(api, controller, cli, kind):
    job, name = started(api, kind), f"{kind.lower()}/j"
    before, version = uids(api, job), api.refresh(job)["metadata"]["generation"]
    for action in ("suspend", "restart", "cancel"):
        assert cli(action, "j", "--dry-run").stdout.endswith(" (dry run)\n")
    metadata = api.refresh(job)["metadata"]
    assert metadata["generation"] == version and "action." not in str(metadata["annotations"])

    assert cli("restart", "j").stdout == f"{name} restarting\n"
    assert cli("wait", "j", "--for=Running").returncode == 0
    assert not set(uids(api, job).values()) & set(before.values())
    assert [each["charged"] for each in restarts(api, job)[1]] == [False]

    assert cli("suspend", "j").stdout == f"{name} suspended\n"
    api.wait_for_pods(job, 0)
    assert cli("restart", "j").returncode == 1
    assert cli("resume", "j").stdout == f"{name} resumed\n"
    assert cli("wait", "j", "--for=Running").returncode == 0
    assert restarts(api, job)[0] == 1

    assert cli("cancel", "j").stdout == f"{name} cancelled\n"
    assert condition(api.refresh(job), "Failed")["reason"] == "Cancelled"
    becomes(lambda: list(phases(api, job).values()), ["Failed"] * len(before))
    assert "resubmit" in cli("resume", "j").stderr

    assert cli("resubmit", "j", "--image=example.test/new:2").stdout == f"{name}-r2 created\n"
    assert cli("wait", "j-r2", "--for=Running").returncode == 0
    pods = api.children({"metadata": {"name": "j-r2"}}).values()
    assert {pod["spec"]["containers"][0]["image"] for pod in pods} == {"example.test/new:2"}
    assert list(phases(api, job).values()) == ["Failed"] * len(before)


def test_cancel_by_label_ends_what_waits_and_frees_what_an_ended_job_left(
    api, controller, cli, nodes
):
    done = api.create(labelled(pytorch("done"), sweep="a"))
    waits = api.create(labelled(pytorch("waits", policy={"suspend": True}), sweep="a"))
    other = api.create(pytorch("other"))
    wait_until_running(api, done)
    nodes.exit("done-master-0", 0)
    api.wait_for(done, "Succeeded")

    assert cli("cancel", "-l", "sweep=a").returncode == 0

    api.wait_for(waits, "Failed", "Cancelled")
    becomes(lambda: sorted(phases(api, done).values()), ["Failed", "Failed", "Succeeded"])
    api.wait_for(done, "Succeeded")
    wait_until_running(api, other)


def test_a_request_outlives_the_controller_and_no_copy_inherits_it(api, cli, start_controller):
    job = api.create(pytorch())
    result = cli("cancel", "j", "--timeout=1s")
    assert (result.returncode, "doctor" in result.stderr) == (4, True)
    copy = pytorch("copy")
    copy["metadata"]["annotations"] = api.refresh(job)["metadata"]["annotations"]

    controller = start_controller()

    api.wait_for(job, "Failed", "Cancelled")
    wait_until_running(api, api.create(copy))
    assert cli("restart", "copy").returncode == 0
    controller.restart()
    wait_for_pass(api, controller)
    assert restarts(api, copy)[0] == 1


def test_a_copy_keeps_the_users_settings_and_finds_a_name_that_fits(api, controller, cli):
    name = "n" * 54
    job = api.create(labelled(recovering(pytorch(name), restart_scope="job"), rate="1e-4"))
    wait_until_running(api, job)

    [node] = Reader().documents(cli("resubmit", name, "--dry-run", "-oyaml").stdout.encode())
    printed = node.value

    assert printed["metadata"]["labels"] == {"rate": "1e-4"}
    assert printed["metadata"]["annotations"] == {"trainwarden.io/restart-scope": "job"}
    assert list(api.list(PyTorchJob.resource)) == [name]
    for number in (2, 3):
        assert cli("resubmit", name).stdout.endswith(f"/{name[:51]}-r{number} created\n")
    assert "at most 54" in cli("resubmit", name, f"--name={name}n").stderr


def test_actions_and_doctor_go_by_the_users_own_rights(api, cluster, controller):
    job = api.create(pytorch())
    wait_until_running(api, job)
    here, kubeconfig = f"-n={api.namespace}", cluster.kubeconfig_for(api.namespace, [])
    rules = ("--verb=get,list,watch,create", "--resource=pytorchjobs,pods,pods/log")
    cluster.kubectl("create", "role", "r", *rules, here)
    cluster.kubectl("create", "rolebinding", "r", "--role=r", f"--user={api.namespace}", here)

    def run(*arguments):
        return trainwarden(*arguments, here, KUBECONFIG=kubeconfig)

    eventually(lambda: "cannot patch" in run("cancel", "j").stderr)
    assert run("cancel", "j").returncode == 3
    doctor = run("doctor", "-ojson")
    findings = " | ".join(each["finding"] for each in json.loads(doctor.stdout)["checks"])
    assert doctor.returncode == 0
    for words in ("may submit PyTorchJob in", "cancel will not work", "a controller has looked"):
        assert words in findings
    assert run("doctor", "--controller").returncode == 1
