"""What the demo shows, and the stage that submits each job and follows it to its outcome."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.resources import files
from typing import Self

import click
import yaml

from controller.api import labels
from controller.api.cause import Block, Failure
from controller.kube.client import Client
from controller.kube.credentials import load_credentials
from controller.kube.errors import KubeError
from localcluster import Cluster, Nodes
from trainwarden.demo.job import JobReader, State
from trainwarden.demo.screen import Screen

IMAGES = ("openmpi",)
# PyTorch is the largest download, so it arrives while the acts that do without it play.
LATER_IMAGES = ("pytorch",)
_NAMESPACE = "default"
_POLL_SECONDS = 0.3
# An act takes under a minute; this allows for a machine that is very busy.
_PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Act:
    # Of the example's file, and of the job in it.
    name: str
    title: str
    state: str
    # None accepts any.
    reason: str | None = None
    needs_later_images: bool = False

    @property
    def file_name(self) -> str:
        return f"{self.name}.yaml"

    @property
    def manifest(self) -> str:
        """YAML documents, of which the job is the last."""
        return files("trainwarden.examples").joinpath(self.file_name).read_text(encoding="utf-8")

    def expects(self, state: str, reason: str) -> bool:
        return state == self.state and self.reason in (None, reason)


ACTS = (
    Act("mpi-pi", "An MPIJob computes pi on two workers, over SSH", "Succeeded"),
    Act("broken-volume", "A job with a typo fails at once", "Failed", Failure.POD_REJECTED),
    Act("broken-selector", "A job that fits no node says why", "Blocked", Block.UNSCHEDULABLE),
    Act(
        "pytorch-ddp",
        "A PyTorchJob trains one model on three ranks",
        "Succeeded",
        needs_later_images=True,
    ),
    Act(
        "pytorch-hang",
        "A rank hangs, is found, and starts again in its pod",
        "Succeeded",
        needs_later_images=True,
    ),
)


def is_ssh_server(pod_labels: Mapping[str, str]) -> bool:
    """An MPIJob's workers are: they never end, and their ranks print through the launcher."""
    return pod_labels.get(labels.JOB_ROLE) == "worker"


def simulated_script(pod_labels: Mapping[str, str]) -> str:
    """What simulated nodes report of a pod."""
    return "run" if is_ssh_server(pod_labels) else "exit 0 after 3"


class Stage:
    """`check` raises if waiting has become pointless."""

    def __init__(self, cluster: Cluster, screen: Screen, check: Callable[[], None]) -> None:
        self._cluster = cluster
        self._screen = screen
        self._check = check
        self._executes = cluster.node_kind is Nodes.REAL
        self._client = Client(load_credentials(str(cluster.kubeconfig)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def play(self, act: Act) -> bool:
        """Whether the job did as expected."""
        if act.needs_later_images and not self._cluster.wait_for_images(0):
            self._screen.say("")
            self._screen.say("Installing PyTorch, once only")
            self._cluster.wait_for_images()
        title = act.title if self._executes else f"{act.title} (simulated nodes)"
        self._screen.heading(title, f"kubectl apply -f examples/{act.file_name}")
        self._cluster.kubectl("apply", f"--namespace={_NAMESPACE}", "-f=-", stdin=act.manifest)
        *_, job = yaml.safe_load_all(act.manifest)
        try:
            state = self._follow(act, JobReader(self._client, _NAMESPACE, job))
        except KubeError as error:
            self._check()
            raise click.ClickException(f"cannot read the job {act.name}: {error}") from error
        if act.expects(state.name, state.reason):
            return True
        expected = "/".join(filter(None, (act.state, act.reason)))
        self._screen.say(f"Expected {expected}, but the job is {state.name}.", style="bold red")
        return False

    def _follow(self, act: Act, job: JobReader) -> State:
        began, shown = time.monotonic(), State()
        with self._screen.live() as show_progress:
            while True:
                # The state first, so that by a job's end all its output has been read.
                state, pods = job.state(), job.pods()
                elapsed = time.monotonic() - began
                show_progress(state, pods, elapsed)
                for pod in pods:
                    if self._executes and not is_ssh_server(pod.labels):
                        replica = pod.name.removeprefix(f"{act.name}-")
                        self._screen.output(replica, job.new_output(pod))
                if state != shown:
                    self._screen.state(state, elapsed)
                    shown = state
                settled = state.is_final or act.expects(state.name, state.reason)
                if settled or elapsed > _PATIENCE_SECONDS:
                    return state
                self._check()
                time.sleep(_POLL_SECONDS)
