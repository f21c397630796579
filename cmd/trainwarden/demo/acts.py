"""What the demo shows, and the stage that submits each job and follows it to its outcome."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.resources import files

import click

from controller.api import labels
from controller.api.cause import Block, Failure
from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.status import Condition
from controller.kube.errors import KubeError
from controller.logs.records import without_records
from controller.reconcile.logs.pool import fetch_log
from controller.views.pods import short_name, slot_of
from controller.views.replicas import replicas_of
from localcluster import Cluster, Nodes
from trainwarden.demo.screen import Screen
from trainwarden.session import Session

IMAGES = ("openmpi",)
# PyTorch is the largest download, so it arrives while the acts that do without it play.
LATER_IMAGES = ("pytorch",)
_POLL_SECONDS = 0.3
# An act takes under a minute; this allows for a machine that is very busy.
_PATIENCE_SECONDS = 300
# The state of a job that has no condition yet.
_SUBMITTED = Condition("Submitted", "True")


@dataclass(frozen=True)
class Act:
    # Of the example's file, and of the job in it.
    name: str
    title: str
    state: str = "Succeeded"
    # None accepts any.
    reason: str | None = None
    needs_later_images: bool = False

    def expects(self, state: Condition) -> bool:
        return state.type == self.state and self.reason in (None, state.reason)


ACTS = (
    Act("mpi-pi", "An MPIJob computes pi on two workers, over SSH"),
    Act("broken-volume", "A job with a typo fails at once", "Failed", Failure.POD_REJECTED),
    Act("broken-selector", "A job that fits no node says why", "Blocked", Block.UNSCHEDULABLE),
    Act("pytorch-ddp", "A PyTorchJob trains one model on three ranks", needs_later_images=True),
    Act(
        "pytorch-hang",
        "A rank hangs, is found, and starts again in its pod",
        needs_later_images=True,
    ),
)


def simulated_script(pod_labels: Mapping[str, str]) -> str:
    """What simulated nodes report of a pod. An MPIJob's workers are SSH servers, and never end."""
    return "run" if pod_labels.get(labels.JOB_ROLE) == "worker" else "exit 0 after 3"


class Stage:
    """`check` raises if waiting has become pointless."""

    def __init__(
        self, cluster: Cluster, session: Session, screen: Screen, check: Callable[[], None]
    ) -> None:
        self._cluster = cluster
        self._session = session
        self._screen = screen
        self._check = check
        self._executes = cluster.node_kind is Nodes.REAL
        # By a pod's name and its number of restarts.
        self._lines_shown: dict[tuple[str, int], int] = {}

    def play(self, act: Act) -> bool:
        """Whether the job did as expected."""
        if act.needs_later_images and not self._cluster.wait_for_images(0):
            self._screen.say("")
            self._screen.say("Installing PyTorch, once only")
            self._cluster.wait_for_images()
        title = act.title if self._executes else f"{act.title} (simulated nodes)"
        self._screen.heading(title, f"kubectl apply -f examples/{act.name}.yaml")
        manifest = files("trainwarden.examples").joinpath(f"{act.name}.yaml").read_text("utf-8")
        self._cluster.kubectl("apply", f"-n={self._session.namespace}", "-f=-", stdin=manifest)
        try:
            state = self._follow(act)
        except KubeError as error:
            self._check()
            raise click.ClickException(f"cannot read the job {act.name}: {error}") from error
        if act.expects(state):
            return True
        expected = "/".join(filter(None, (act.state, act.reason)))
        self._screen.say(f"Expected {expected}, but the job is {state.type}.", style="bold red")
        return False

    def _follow(self, act: Act) -> Condition:
        """Returns the job's last condition."""
        began, shown = time.monotonic(), _SUBMITTED
        kind = self._session.find(act.name).kind
        with self._screen.live() as show_progress:
            while True:
                # The job first, so that by its end all its output has been read.
                job = self._session.find(f"{kind.name}/{act.name}")
                pods, elapsed = self._session.pods_of(job), time.monotonic() - began
                state = job.status.conditions[-1] if job.status.conditions else _SUBMITTED
                show_progress(state, replicas_of(job, pods, {}), elapsed)
                for pod in pods if self._executes else ():
                    self._screen.output(short_name(job, pod), self._new_output(job, pod))
                if (state.type, state.message) != (shown.type, shown.message):
                    self._screen.state(state, elapsed)
                    shown = state
                if job.status.finished or act.expects(state) or elapsed > _PATIENCE_SECONDS:
                    return state
                self._check()
                time.sleep(_POLL_SECONDS)

    def _new_output(self, job: Job, pod: Pod) -> list[str]:
        """The whole lines that a pod has printed since the last call."""
        if job.has_mpi_workers and slot_of(job, pod)[0] == "worker":
            return []  # Its ranks print through the launcher.
        log = fetch_log(self._session.client, job.namespace, pod.name, {})
        if not isinstance(log, bytes):
            return []  # It has not started, or has just gone.
        rows = enumerate(log.decode(errors="replace").split("\n")[:-1])
        lines = [text for _, text in without_records(rows)]
        run = pod.name, sum(each.restart_count for each in pod.status.container_statuses)
        shown = self._lines_shown.get(run, 0)
        self._lines_shown[run] = max(shown, len(lines))
        return lines[shown:]
