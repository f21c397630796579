"""What is carried from one pass to the next until a job's progress is stored."""

from dataclasses import dataclass, field

from controller.api.logs import LogRequest
from controller.api.times import Timer
from controller.lifecycle.logs.reporters import Reads
from controller.logs.progress.follower import ProgressFollower
from controller.reconcile.logs.keep import HOLD_SECONDS


@dataclass(slots=True)
class UnstoredProgress:
    """A pass may fail before it stores anything, so what it has used is dropped only afterwards."""

    # As of the last pass that stored its state, and as this pass would have them.
    reads: Reads = field(default_factory=Reads)
    next_reads: Reads = field(default_factory=Reads)
    # Those of runs that are over, and last that of the present run.
    followers: list[ProgressFollower] = field(default_factory=list)
    has_written_trainer_status: bool = False

    def __bool__(self) -> bool:
        return bool(self.reads.all or self.followers)

    @property
    def requests(self) -> list[LogRequest]:
        return [e.request for e in (*self.reads.all, *self.next_reads.all) if not e.is_done]

    def holds_up_steps(self, timer: Timer) -> bool:
        since = self.reads.awaited_since
        return since is not None and not timer.passed(since, HOLD_SECONDS)
