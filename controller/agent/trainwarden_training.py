"""One call of a framework's `train` or `fit`: its progress, its resume and its saves.

The adapters for the frameworks tell it what happens. No error of the agent's gets past it.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from controller.agent import trainwarden_folders as folders
    from controller.agent import trainwarden_identity as identity
    from controller.agent import trainwarden_resume as resume
    from controller.agent.trainwarden_ledger import Entry, Ledger
    from controller.agent.trainwarden_optimizer import stop_counting
    from controller.agent.trainwarden_peers import Peers, store_for
    from controller.agent.trainwarden_progress import Progress, notices, say_notice
    from controller.agent.trainwarden_requests import NOT_TRAINING, inbox
    from controller.agent.trainwarden_saver import NotCovered, RanksOutOfStep, Saver, Writer
else:
    import trainwarden_folders as folders
    import trainwarden_identity as identity
    import trainwarden_resume as resume
    from trainwarden_ledger import Ledger
    from trainwarden_optimizer import stop_counting
    from trainwarden_peers import Peers, store_for
    from trainwarden_progress import Progress, notices, say_notice
    from trainwarden_requests import NOT_TRAINING, inbox
    from trainwarden_saver import NotCovered, RanksOutOfStep, Saver

IN_SEARCH = "a hyperparameter search, whose trials differ in each run"
_REPEATED = (
    "several trainings have the same model, settings and folder, so none of them is resumed. "
    "Give each its own folder"
)
# A lost peer also shows as an error of the agent's, and then the process ends before this.
_DOUBT_SECONDS = 30


@contextmanager
def replaced(target: Any, name: str, value: object) -> Iterator[None]:
    own = vars(target)
    was_own, before = name in own, own.get(name)
    setattr(target, name, value)
    try:
        yield
    finally:
        if was_own:
            setattr(target, name, before)
        else:
            delattr(target, name)


def callback_of(base: type, methods: dict[str, Any]) -> Any:
    """A trainer may be pickled for a data loader's workers. They get one that does nothing."""
    return type("TrainwardenCallback", (base,), {**methods, "__reduce__": lambda _: (base, ())})()


def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
    """For a method of a Training. After an error it returns None, and saves are off."""

    @functools.wraps(method)
    def call(training: Training, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(training, *args, **kwargs)
        except RanksOutOfStep:
            raise
        except NotCovered as why:
            training.stop_saving(str(why))
        except Exception as error:
            why_not = f"the agent failed with {type(error).__name__}: {error}"
            training.stop_saving(why_not, _DOUBT_SECONDS)
        return None

    return call


def check_version(version: str, oldest: tuple[int, int], next_major: int) -> None:
    if not oldest <= tuple(map(int, version.split(".")[:2])) < (next_major, 0):
        raise NotCovered(f"the agent does not know version {version}")


def size_of(model: Any) -> int:
    """Guesses a checkpoint's bytes: the trained weights, and Adam's two averages of each."""
    return int(sum(3 * p.numel() * p.element_size() for p in model.parameters() if p.requires_grad))


class Training:
    """An adapter subclasses it, and runs the framework's call inside `following`."""

    source: ClassVar[str]
    # The names of the framework's functions that load a checkpoint.
    loaders: ClassVar[Collection[str]]
    # True inside the call. A training within another, as in an evaluation, is left alone.
    is_under_way: ClassVar[bool] = False

    def __init__(self) -> None:
        self.progress: Progress | None = None
        self.saver: Saver | None = None
        self.ledger: Ledger | None = None
        # The checkpoint that the agent has chosen, or has found the script's choice to be.
        self.resumed: Entry | None = None
        # What is undone when the call ends.
        self.changes = ExitStack()
        self.saves = "TRAINWARDEN_JOB_UID" in os.environ
        self.resumes = "TRAINWARDEN_RESUME" in os.environ
        self._is_periodic = "TRAINWARDEN_SAVE_PERIODICALLY" in os.environ
        self._peers: Peers | None = None
        self._key = ""
        self._boundary = -1

    @contextmanager
    def following(self) -> Iterator[None]:
        stop_counting()
        Training.is_under_way, inbox.progress = True, None
        if self.saves:
            inbox.obstacle = NOT_TRAINING
        try:
            yield
        except BaseException as error:
            self._fail(error)
            raise
        else:
            self._finish()
        finally:
            Training.is_under_way = False
            self._close()

    def wrap(self, target: object, name: str, wrapper: Callable[..., Any]) -> None:
        """The wrapper gets the original first. It goes on the class, which is never pickled."""
        original = getattr(type(target), name)

        @functools.wraps(original)
        def method(instance: object, *args: Any, **kwargs: Any) -> Any:
            if instance is not target:
                return original(instance, *args, **kwargs)
            return wrapper(functools.partial(original, instance), *args, **kwargs)

        self.changes.enter_context(replaced(type(target), name, method))

    def join(self, folder: Path, key: str, rank: int, world: int, choice: resume.Choice) -> str:
        """Call it before anything is loaded. Returns the checkpoint to load, or "" for none."""
        if identity.is_in_search():
            raise NotCovered(IN_SEARCH)
        # Pods that each train alone may share a folder.
        alone = os.environ.get("RANK", "0") if world == 1 else "0"
        self._key = key if alone == "0" else f"{key}-{alone}"
        ledger = Ledger(folders.home_for(folder) / os.environ["TRAINWARDEN_JOB_UID"] / self._key)
        try:
            self._peers = Peers(store_for(world), rank, world, str(ledger.folder))
        except LookupError as why:
            raise NotCovered(why) from None
        self._peers.join()
        if folders.goes_with_pod(folder):
            # Saves there would be lost with the pod, and could get it evicted for their size.
            self._is_periodic = False
            notices.add("FolderNotPersistent", str(folder))
        if rank == 0 and identity.begin(self._key):
            ledger.mark_repeated()

        options, start = resume.Options(None, []), choice.path
        if self.resumes:
            ledger, options = resume.agree(self._peers, ledger, choice)
        if ledger.is_repeated:
            self._is_periodic = False
            notices.add("NotCovered", _REPEATED)
        for notice in options.notices:
            notices.add(*notice)
        if options.entries is not None:
            start = options.entries[0].path if options.entries else ""
            self.resumed = next((each for each in options.entries[:1] if each.id), None)
        if not ledger.exists:
            ledger.origin = start
        self.ledger = ledger
        return start

    def begin(self, progress: Progress, writer: Writer) -> None:
        """Call it when all is loaded, and the first step is about to begin."""
        self.progress, self._boundary = progress, progress.step
        progress.begin()
        if self._peers and self.ledger:
            self._peers.join()
            if self.saver:
                # The framework has begun again, as after it has lowered the size of a batch.
                self.saver.progress = progress
            else:
                periodic = self._is_periodic
                self.saver = Saver(self._peers, self.ledger, writer, progress, periodic=periodic)
            inbox.saver = self.saver

    def new_progress(
        self, rank: int, local_rank: int, step: int, total: float, script_path: str
    ) -> Progress:
        """`script_path` is what the framework has loaded."""
        loaded = {"step": step, "path": script_path} if step and script_path else None
        if self.resumed:
            loaded = self.resumed._replace(step=step).as_record()
        return Progress(
            self.source,
            rank,
            is_first_in_pod=local_rank <= 0,
            step=step,
            total=int(total) if 0 < total < 1e12 else None,
            resumed=loaded,
        )

    def move(self) -> None:
        if self.progress:
            self.progress.move()

    def between_steps(self, step: int) -> None:
        """A framework may pass several points between two steps. The first one counts."""
        if self.saver and step != self._boundary:
            self._boundary = step
            self.saver.between_steps(step)

    def script_has_saved(
        self, step: int, path: Path | None, seconds: float, *, is_final: bool
    ) -> None:
        """Without a path, training cannot resume from it."""
        if self.progress is None:
            return
        self.progress.spent_saving(seconds)
        if path and self.saver:
            self.saver.script_has_saved(step, path, seconds, is_final=is_final)
        elif path:
            self.progress.saved({"step": step, "path": str(path), "seconds": round(seconds, 3)})

    def stop_saving(self, why: str, delay: float = 0) -> None:
        peers, self._peers, self.saver = self._peers, None, None
        with suppress(Exception):
            notices.add("NotCovered", why, delay=delay)
            if delay and self.progress is None:
                # Nothing else may be left to report it.
                say_notice("NotCovered", why)
            inbox.stop_saving(why)
            if peers:
                resume.abandon(peers)
                peers.leave()

    @guarded
    def _finish(self) -> None:
        if self.progress:
            self.progress.end(is_over=True)
        if self.saver:
            self.saver.finish()
        if self._peers and self._peers.rank == 0:
            identity.finish(self._key)

    @guarded
    def _fail(self, error: BaseException) -> None:
        if self.progress:
            self.progress.end(is_over=False)
        is_loading = not (self.progress and self.progress.has_stepped)
        if (
            is_loading
            and self.resumed
            and self.ledger
            and resume.is_failed_load(error, self.loaders)
        ):
            self.ledger.mark_failed(self.resumed.id)
            say_notice("CheckpointLoadFailed", self.resumed.path)

    @guarded
    def _close(self) -> None:
        self.changes.close()
        if self.saves:
            inbox.stop_saving("the script's training has ended")
        notices.withdraw()
