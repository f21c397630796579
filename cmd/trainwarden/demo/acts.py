"""What the demo shows: which examples, and what should become of each."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files

from controller.api import labels
from controller.api.reasons import Block, Failure

IMAGES = ("openmpi",)
# PyTorch is the largest download, so it arrives while the acts that do without it play.
LATER_IMAGES = ("pytorch",)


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
