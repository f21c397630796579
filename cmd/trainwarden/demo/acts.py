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
from controller.views.summary import describe_latest_save
from localcluster import Cluster, Nodes
from trainwarden.demo.screen import Screen
from trainwarden.session import Session

IMAGES = ("openmpi",)
# These are the largest downloads, so they arrive while the acts that do without them play.
LATER_IMAGES = ("pytorch", "transformers")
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
    # On a real node, the job is suspended once it has printed this, and is then resumed.
    suspend_at: str = ""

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
    Act(
        "save-and-resume",
        "An unchanged script is stopped in mid-run, and goes on from the same step",
        needs_later_images=True,
        suspend_at="'epoch': '2.5'",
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
        # By a pod's UID and its number of restarts.
        self._lines_shown: dict[tuple[str, int], int] = {}

    def play(self, act: Act) -> bool:
        """Whether the job did as expected."""
        if act.needs_later_images and not self._cluster.wait_for_images(0):
            self._screen.say("")
            self._screen.say("Installing PyTorch and transformers, once only")
            self._cluster.wait_for_images()
        title = act.title if self._executes else f"{act.title} (simulated nodes)"
        self._screen.heading(title, f"kubectl apply -f examples/{act.name}.yaml")
        manifest = files("trainwarden.examples").joinpath(f"{act.name}.yaml").read_text("utf-8")
        self._cluster.kubectl("apply", f"-n={self._session.namespace}", "-f=-", stdin=manifest)
        try:
            state, job = self._follow(act)
        except KubeError as error:
            self._check()
            raise click.ClickException(f"cannot read the job {act.name}: {error}") from error
        if act.expects(state):
            return self._tell_of_resume(job) if act.suspend_at and self._executes else True
        expected = "/".join(filter(None, (act.state, act.reason)))
        self._screen.say(f"Expected {expected}, but the job is {state.type}.", style="bold red")
        return False

    def _tell_of_resume(self, job: Job) -> bool:
        """Whether the job went on from the step at which it was stopped."""
        stretches = job.state.lifetime.progress.stretches
        for each in stretches:
            steps = f"steps {each.first_step + 1} to {each.last_step}"
            self._screen.say(f"Attempt {each.attempt} took {steps}.")
        if len(stretches) == 2 and stretches[0].last_step == stretches[1].first_step:
            return True
        self._screen.say("Expected the second attempt to go on from the first.", style="bold red")
        return False

    def _set_suspension(self, job: Job, *, wanted: bool) -> None:
        self._screen.say(f"$ trainwarden {'suspend' if wanted else 'resume'} {job.name}", "dim")
        patch = {"spec": {"runPolicy": {"suspend": wanted}}}
        self._session.client.merge_patch(job.kind.resource, job.namespace, job.name, patch)

    def _follow(self, act: Act) -> tuple[Condition, Job]:
        """Returns the job's last condition, and the job as it then was."""
        began, shown = time.monotonic(), _SUBMITTED
        kind, cue, told = self._session.find(act.name).kind, act.suspend_at, ""
        with self._screen.live() as show_progress:
            while True:
                # The job first, so that by its end all its output has been read.
                job = self._session.find(f"{kind.name}/{act.name}")
                pods, elapsed = self._session.pods_of(job), time.monotonic() - began
                state = job.status.conditions[-1] if job.status.conditions else _SUBMITTED
                show_progress(state, replicas_of(job, pods, {}), elapsed)
                for pod in pods if self._executes else ():
                    lines = self._new_output(job, pod)
                    self._screen.output(short_name(job, pod), lines)
                    if cue and any(cue in line for line in lines):
                        self._set_suspension(job, wanted=True)
                        cue = ""
                if (state.type, state.message) != (shown.type, shown.message):
                    self._screen.state(state, elapsed)
                    shown = state
                if (news := describe_latest_save(job)) != told:
                    self._screen.state(Condition("Checkpoint", "True", message=news), elapsed)
                    told = news
                if job.policy.suspend and not pods:
                    self._set_suspension(job, wanted=False)
                if job.status.finished or act.expects(state) or elapsed > _PATIENCE_SECONDS:
                    return state, job
                self._check()
                time.sleep(_POLL_SECONDS)

    def _new_output(self, job: Job, pod: Pod) -> list[str]:
        """The whole lines that a pod has printed since the last call."""
        if job.has_mpi_workers and slot_of(job, pod)[0] == "worker":
            return []  # Its ranks print through the launcher.
        if pod.terminating:
            return []  # torchrun answers SIGTERM with a long traceback.
        log = fetch_log(self._session.client, job.namespace, pod.name, {})
        if not isinstance(log, bytes):
            return []  # It has not started, or has just gone.
        rows = enumerate(log.decode(errors="replace").split("\n")[:-1])
        lines = [text.rstrip("\r").rpartition("\r")[2] for _, text in without_records(rows)]
        run = pod.uid, sum(each.restart_count for each in pod.status.container_statuses)
        shown = self._lines_shown.get(run, 0)
        self._lines_shown[run] = max(shown, len(lines))
        return lines[shown:]
