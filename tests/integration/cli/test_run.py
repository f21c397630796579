"""`trainwarden run` as a process: its scope, probes, logs, metrics and ending."""

import json
import re
import signal
import socket

import pytest

from tests.support.api import Api, condition
from tests.support.cli import COMMAND, NO_LISTENERS, trainwarden
from tests.support.controller import GROUP, Controller
from tests.support.health import assert_alive, assert_serves, checks
from tests.support.jobs import mpi, pytorch, role
from tests.support.waiting import eventually

pytestmark = pytest.mark.quick


def test_a_namespace_confines_its_requests_and_its_work(cluster, api, controller):
    cluster.create_namespace(other := f"{api.namespace}-other")
    with Api(cluster.kubeconfig, other) as elsewhere:
        ignored = elsewhere.create(pytorch())

        assert_serves(api)

        assert "status" not in elsewhere.refresh(ignored)
        elsewhere.delete(ignored)
    reads = [*controller.requests("list"), *controller.requests("watch")]
    # The look-out for Kubeflow's operators lists a few names, wherever they are.
    unnamed = [event["objectRef"] for event in reads if "name" not in event["objectRef"]]
    assert {each.get("namespace") for each in unnamed} == {api.namespace}


def test_readyz_has_one_check_for_each_watch_that_jobs_cannot_do_without(controller):
    def watched():
        references = (event["objectRef"] for event in controller.requests("watch"))
        return {".".join(filter(None, (r["resource"], r.get("apiGroup")))) for r in references}

    optional = {"resourcequotas", "limitranges", "namespaces", "jobrecords.trainwarden.io"}
    optional |= {"resourceclaims.resource.k8s.io", "resourceclaimtemplates.resource.k8s.io"}
    names = [name for name in checks(controller) if name.startswith("informer-")]
    assert {"informer-pods", "informer-pytorchjobs.kubeflow.org"} <= set(names)
    eventually(lambda: {f"informer-{each}" for each in watched() - optional} == set(names))
    assert controller.get("/readyz") == controller.get("/readyz/informer-pods") == (200, "ok")
    assert controller.get("/readyz/informer-nodes")[0] == 404
    assert_alive(controller)
    assert checks(controller, "healthz") == checks(controller, "livez")


def test_metrics_and_json_logs_follow_the_jobs(api, controller):
    quick = role(restart="Never", script="exit 0 after 0")
    api.wait_for(api.create(pytorch("good", {"Master": quick})), "Succeeded")
    api.wait_for(api.create(pytorch("bad", {"Master": role(2)})), "Failed")
    api.wait_for(api.create(mpi()), "Running")

    def counted():
        ours = {"job_namespace": api.namespace, "framework": "pytorch"}
        assert controller.metric("training_operator_jobs_successful_total", **ours) == 1
        assert controller.metric("training_operator_jobs_failed_total", **ours) == 1
        assert controller.metric("mpi_operator_jobs_created_total") == 1
        return True

    eventually(counted)
    for name, labels in {
        "controller_runtime_reconcile_total": {"controller": "pytorchjob-controller"},
        "controller_runtime_reconcile_time_seconds_count": {"controller": "mpijob-controller"},
        "rest_client_requests_total": {"method": "POST", "code": "201"},
        "workqueue_adds_total": {"name": "jobs"},
        "workqueue_work_duration_seconds_count": {"name": "jobs"},
    }.items():
        assert controller.metric(name, **labels) > 0, name

    assert controller.stop() == 0
    records = [json.loads(line) for line in controller.log.splitlines()]
    assert all({"time", "level", "msg"} <= entry.keys() for entry in records)
    assert {(entry["kind"], entry["job"]) for entry in records if "job" in entry} == {
        ("PyTorchJob", f"{api.namespace}/good"),
        ("PyTorchJob", f"{api.namespace}/bad"),
        ("MPIJob", f"{api.namespace}/j"),
    }


def test_text_logs_carry_the_job_and_ctrl_c_exits_0(cluster, api, request):
    flags = (f"--namespace={api.namespace}", "--log-format=text", *NO_LISTENERS)
    controller = Controller(cluster, *flags, command=COMMAND).launch()
    request.addfinalizer(controller.kill)
    api.wait_for(api.create(pytorch()), "Running")

    controller.process.send_signal(signal.SIGINT)

    assert controller.wait_for_exit() == 0
    lines = controller.log.splitlines()
    assert all(re.match(r"\d{4}-\S+Z INFO +\w", line) for line in lines), lines
    assert any(f" job={api.namespace}/j kind=PyTorchJob" in line for line in lines)
    assert "Listening" not in controller.log


def test_sigterm_lets_the_pass_under_way_finish(api, start_controller):
    # So slow that the pass has several requests to go when its first pod appears.
    controller = start_controller("--kube-api-qps=3", "--kube-api-burst=1")
    job = api.create(pytorch(roles={"Worker": role(4)}))
    eventually(lambda: api.children(job), interval=0.02)

    assert controller.stop() == 0

    # A pass writes the status last.
    assert condition(api.refresh(job), "Created")
    assert controller.records()[-1]["msg"] == "Stopped"


def test_kubeconfig_comes_from_the_environment_or_home_and_context_selects(cluster, tmp_path):
    """Each user lacks all rights, so the controller's last words say which it was."""

    def config_of(user):
        return json.loads(cluster.kubeconfig_for(user).read_text())

    at_home, two = config_of("at-home"), config_of("current")
    two["users"].append({**config_of("chosen")["users"][0], "name": "chosen"})
    context = {**two["contexts"][0]["context"], "user": "chosen"}
    two["contexts"].append({"name": "other", "context": context})
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube" / "config").write_text(json.dumps(at_home))
    (tmp_path / "two").write_text(json.dumps(two))

    def user(*flags, **variables):
        result = trainwarden("run", *NO_LISTENERS, *flags, HOME=tmp_path, **variables)
        return re.search(r"^Error: (\S+) lacks", result.stderr, re.MULTILINE)[1]

    assert user() == "at-home"
    assert user(KUBECONFIG=tmp_path / "two") == "current"
    assert user("--context=other", KUBECONFIG=tmp_path / "two") == "chosen"


@pytest.mark.parametrize(
    ("content", "flags", "complaint"),
    [
        (None, (), "no such file"),
        ("clusters: [\n\t{", (), "yaml"),
        ("contexts: [{name: here, context: {}}]", ("--context=elsewhere",), "elsewhere"),
    ],
    ids=["missing", "not-yaml", "unknown-context"],
)
def test_a_broken_kubeconfig_gets_one_line(tmp_path, content, flags, complaint):
    path, absent_log = tmp_path / "config", tmp_path / "termination-log"
    if content is not None:
        path.write_text(content)

    result = trainwarden(
        "run", f"--kubeconfig={path}", f"--termination-log={absent_log}", *NO_LISTENERS, *flags
    )

    assert (result.returncode, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert str(path) in line
    assert complaint in line.replace(str(path), "").lower()
    assert not absent_log.exists()


def test_a_port_that_is_taken_gets_one_line(cluster):
    kubeconfig = cluster.kubeconfig_for("portless", [GROUP])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = "{}:{}".format(*taken.getsockname())
        flags = (f"--kubeconfig={kubeconfig}", *NO_LISTENERS, f"--metrics-bind-address={address}")
        result = trainwarden("run", *flags)

    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert address in line and "in use" in line
