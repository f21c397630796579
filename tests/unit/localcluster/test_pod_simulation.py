"""The kubelet's rules, as simulated nodes follow them."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

import pytest

from localcluster import ClusterError
from localcluster.pod_simulation import Container, Metadata, Pod, PodSimulation, Spec, Status
from localcluster.script import Script

START = datetime(2030, 1, 1, tzinfo=UTC)
INIT = Container("init", "image")
SIDECAR = Container("sidecar", "image", restart_policy="Always")


def admitted(
    script: str = "run",
    policy: str = "Never",
    init: Sequence[Container] = (),
    containers: Sequence[str] = ("main",),
) -> Pod:
    spec = Spec([Container(name, "image") for name in containers], policy, list(init))
    pod = Pod(Metadata("ns", "pod", "uid", "1"), spec, Status("Pending"))
    apply(pod, lambda it: it.admit(Script.parse(script).mode, lambda: "10.0.0.2"))
    return pod


def apply(pod: Pod, event: Callable[[PodSimulation], object], seconds: int = 0) -> object:
    simulation = PodSimulation(pod, START + timedelta(seconds=seconds))
    outcome = event(simulation)
    pod.status = simulation.result()
    return outcome


def holds(pod: Pod, kind: str) -> bool:
    return any(c.type == kind and c.status == "True" for c in pod.status.conditions)


@pytest.mark.parametrize(
    ("policy", "code", "phase", "restarts"),
    [
        ("Never", 0, "Succeeded", 0),
        ("Never", 1, "Failed", 0),
        ("OnFailure", 0, "Succeeded", 0),
        ("OnFailure", 1, "Running", 1),
        ("Always", 0, "Running", 1),
    ],
)
def test_an_exit_obeys_the_restart_policy(
    policy: str, code: int, phase: str, restarts: int
) -> None:
    pod = admitted(policy=policy)
    apply(pod, lambda it: it.exit(None, code), seconds=5)

    (main,) = pod.status.container_statuses
    assert (pod.status.phase, main.restart_count) == (phase, restarts)
    assert holds(pod, "Ready") == (phase == "Running")
    ended = (main.last_state if restarts else main.state).terminated
    assert (ended.exit_code, ended.finished_at - ended.started_at) == (code, timedelta(seconds=5))


@pytest.mark.parametrize(
    ("policy", "code", "phase", "restarts"),
    [
        ("Never", 1, "Failed", 0),
        ("OnFailure", 1, "Pending", 1),
        ("Always", 0, "Running", 0),
    ],
)
def test_an_init_container_holds_back_the_rest(
    policy: str, code: int, phase: str, restarts: int
) -> None:
    pod = admitted("init", policy, init=[INIT])
    assert pod.status.init_container_statuses[0].state.running

    apply(pod, lambda it: it.exit("init", code))
    assert pod.status.phase == phase
    assert pod.status.init_container_statuses[0].restart_count == restarts
    assert holds(pod, "Initialized") == (code == 0)
    assert bool(pod.status.container_statuses[0].state.running) == (code == 0)


def test_an_ordinary_container_keeps_a_pod_running_and_a_sidecar_does_not() -> None:
    pod = admitted(init=[SIDECAR, INIT], containers=["main", "proxy"])
    apply(pod, lambda it: it.exit("main", 0))
    assert (pod.status.phase, holds(pod, "Ready")) == ("Running", False)
    assert pod.status.init_container_statuses[0].state.running

    apply(pod, lambda it: it.exit("proxy", 0))
    assert pod.status.phase == "Succeeded"
    assert pod.status.init_container_statuses[0].state.terminated


@pytest.mark.parametrize(("crashed", "phase"), [(False, "Pending"), (True, "Running")])
def test_a_waiting_container_stays_waiting(crashed: bool, phase: str) -> None:
    pod = admitted(policy="OnFailure")
    if crashed:
        apply(pod, lambda it: it.exit(None, 1))
    apply(pod, lambda it: it.wait(None, "SomeReason"))
    before = pod.status

    apply(pod, lambda it: it.follow(Script.parse("exit 0 after 1")), seconds=60)
    assert pod.status == before
    assert (pod.status.phase, holds(pod, "Ready")) == (phase, False)


def test_the_earlier_of_script_and_deadline_ends_a_pod() -> None:
    script = Script.parse("exit 0 after 10")
    pod = admitted()
    assert apply(pod, lambda it: it.follow(script)) == START + timedelta(seconds=10)

    pod.spec.active_deadline_seconds = 4
    assert apply(pod, lambda it: it.follow(script), seconds=3) == START + timedelta(seconds=4)
    apply(pod, lambda it: it.follow(script), seconds=4)
    assert (pod.status.phase, pod.status.reason) == ("Failed", "DeadlineExceeded")


def test_a_deleted_pod_may_exit_cleanly_and_is_not_restarted() -> None:
    pod = admitted(policy="Always")
    pod.metadata.deletion_timestamp = START
    apply(pod, lambda it: it.exit(None, 0))
    assert pod.status.phase == "Succeeded"


def test_a_container_cannot_end_twice() -> None:
    pod = admitted(init=[INIT])
    with pytest.raises(ClusterError, match="'init' that has yet to end"):
        apply(pod, lambda it: it.exit("init", 1))
