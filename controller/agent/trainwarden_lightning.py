"""Follows, saves and resumes Lightning's Trainer, under either of its packages' names.

A callback follows the steps. Lightning has no hook for choosing a checkpoint, and none between a
step's validation and the fetch of the next batch, which is the one point at which a save loses
nothing. So those two methods are wrapped, for as long as `fit` runs.
"""

from __future__ import annotations

import functools
import inspect
import re
import sys
import time
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from controller.agent import trainwarden_identity as identity
    from controller.agent import trainwarden_training as trainings
    from controller.agent.trainwarden_position import Position
    from controller.agent.trainwarden_resume import Choice
    from controller.agent.trainwarden_saver import NotCovered, Writer
    from controller.agent.trainwarden_training import Training, guarded, replaced
else:
    import trainwarden_identity as identity
    import trainwarden_training as trainings
    from trainwarden_position import Position
    from trainwarden_resume import Choice
    from trainwarden_saver import NotCovered, Writer
    from trainwarden_training import Training, guarded, replaced

_OLDEST, _NEXT_MAJOR = (2, 2), 3
# Hyperparameters with such names may differ between two starts of one training.
_OF_THE_START = re.compile(r"rank|world|node|port|device|gpu|worker|batch|accum|time|resume|id$")


def attach(module: Any) -> None:
    package = module.__name__[: -len(".trainer.trainer")]
    version = sys.modules[package.partition(".")[0]].__version__
    trainings.check_version(version, _OLDEST, _NEXT_MAJOR)
    # Unlike `fit`, this runs in each rank's own process, however the ranks are started.
    original = module.Trainer._fit_impl
    signature = inspect.signature(original)

    @functools.wraps(original)
    def fit(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        if Training.is_under_way:
            return original(trainer, *args, **kwargs)
        training = _Training(trainer, package)
        with training.following():
            training.hook_in(lambda: signature.bind(trainer, *args, **kwargs).arguments)
            return original(trainer, *args, **kwargs)

    module.Trainer._fit_impl = fit


def _numbers_in(settings: Any, prefix: str = "") -> Iterator[tuple[str, float]]:
    """Texts are left out, since they hold names and paths that may have the time in them."""
    pairs = settings.items() if isinstance(settings, Mapping) else vars(settings).items()
    for name, value in pairs:
        if isinstance(value, Mapping) or type(value).__name__ == "Namespace":
            yield from _numbers_in(value, f"{prefix}{name}.")
        elif type(value) in (int, float) and not _OF_THE_START.search(str(name).lower()):
            yield f"{prefix}{name}", value


def _is_local(path: object) -> bool:
    return "://" not in str(path)


class _Training(Training):
    source = "lightning"
    loaders = ("_restore_modules_and_callbacks", "restore_training_state")

    def __init__(self, trainer: Any, package: str) -> None:
        super().__init__()
        self._trainer, self._package = trainer, package
        self._position: Position | None = None
        self._is_resuming = self._is_script_saving = self._has_script_saved = False
        self._global_step = 0

    def _part(self, name: str) -> Any:
        return sys.modules[f"{self._package}.{name}"]

    @guarded
    def hook_in(self, arguments: Callable[[], Mapping[str, Any]]) -> None:
        trainer = self._trainer
        finders = [each for each in trainer.callbacks if hasattr(each, "_early_exit")]
        # The tuner calls `fit` for its trials.
        if trainer.fast_dev_run or any(each._early_exit for each in finders):
            return
        callback = self._callback()
        trainer.callbacks = [callback, *trainer.callbacks]
        self.changes.callback(self._remove, callback)
        self.wrap(trainer, "save_checkpoint", self._save_for_script)
        if not self.saves:
            return
        if finders:
            raise NotCovered(f"{type(finders[0]).__name__}, which trains before training begins")
        given = arguments()
        folder, model = self._folder(), given["model"]
        data = given.get("datamodule") or given.get("train_dataloaders")
        numbers = [sorted(_numbers_in(getattr(each, "hparams", {}))) for each in (model, data)]
        key = identity.key_of(folder, model, (numbers, trainer.max_epochs, trainer.max_steps))
        restore = functools.partial(self._restore, folder, key, given.get("ckpt_path"))
        self._position = Position(trainer)
        fetcher = self._part("loops.fetchers")._DataFetcher
        self.changes.enter_context(replaced(fetcher, "__iter__", self._position.noting(fetcher)))
        self.wrap(trainer._checkpoint_connector, "_restore_modules_and_callbacks", restore)
        self.wrap(trainer.fit_loop.epoch_loop, "advance", self._advance)

    def _callback(self) -> Any:
        methods = {
            "on_train_start": lambda *_: self._on_train_start(),
            "on_train_batch_end": lambda _, __, ___, outputs, *____: self._on_batch_end(outputs),
            "on_validation_batch_end": lambda *_, **__: self.move(),
        }
        return trainings.callback_of(self._part("callbacks").Callback, methods)

    def _remove(self, callback: object) -> None:
        self._trainer.callbacks = [e for e in self._trainer.callbacks if e is not callback]

    def _folder(self) -> Path:
        """The script's folder for checkpoints, without the version that is new in each run."""
        trainer = self._trainer
        folder = getattr(trainer.checkpoint_callback, "dirpath", None)
        root = getattr(trainer.logger, "save_dir", None) or trainer.default_root_dir
        if not _is_local(folder or root):
            raise NotCovered(f"the checkpoints go to {folder or root}, which is not a volume")
        default = Path(root, "lightning_logs" if trainer.loggers else "checkpoints").resolve()
        if not folder:
            return default
        # An earlier call, such as `validate`, has filled the default in.
        is_default = Path(folder).match("version_*/checkpoints")
        path = Path(folder).resolve()
        return default if is_default and default.parent in path.parents else path

    def _restore(
        self, folder: Path, key: str, given: Any, original: Any, path: Any = None, *others: Any
    ) -> None:
        chosen = self._choose(folder, key, given, path) if self.ledger is None else None
        if chosen is not None:
            path = chosen or None
            # Like any of Lightning's checkpoints, ours hold the script's own objects.
            others = (False,) if others == (None,) and self.resumed else others
        original(path, *others)

    @guarded
    def _choose(self, folder: Path, key: str, given: Any, found: Any) -> str | None:
        """None leaves the script's choice as it is."""
        trainer, choice = self._trainer, Choice()
        if found and not _is_local(found):
            choice = Choice(str(found))
        elif found:
            path = Path(found).resolve()
            is_last = Path(found).name.startswith("last") and Path(found).parent.resolve() == folder
            is_finished = path.is_dir() or zipfile.is_zipfile(path)
            # Lightning takes None for "last" if it has an OnExceptionCheckpoint.
            is_implied = given is None and not trainer._checkpoint_connector._user_managed
            means_newest = is_last or is_implied or given == "last"
            choice = Choice(str(path), means_newest, path if is_finished else None)
        start = self.join(folder, key, trainer.global_rank, trainer.world_size, choice)
        self._is_resuming = self.resumed is not None
        if self.resumed and self.resumed.is_final:
            trainer.should_stop = True
        return None if start == choice.path else start

    def _counts_batches(self) -> bool:
        """Lightning counts the steps of each optimizer, but estimates its total in batches."""
        trainer = self._trainer
        return not trainer.lightning_module.automatic_optimization and trainer.max_steps == -1

    def _step(self) -> int:
        batches = self._trainer.fit_loop.epoch_loop.batch_progress.total.processed
        return int(batches if self._counts_batches() else self._trainer.global_step)

    @guarded
    def _on_train_start(self) -> None:
        trainer = self._trainer
        total, path = trainer.estimated_stepping_batches, str(trainer.ckpt_path or "")
        rank, self._global_step = trainer.global_rank, trainer.global_step
        progress = self.new_progress(rank, trainer.local_rank, self._step(), total, path)
        progress.is_script_saving = lambda: self._is_script_saving
        size = trainings.size_of(trainer.lightning_module)
        self.begin(progress, Writer(self._write, size, trainer.is_global_zero))
        if self.resumed and self.ledger and self.ledger.position_file(self._step(), rank).exists():
            # It says that the epoch's data will be repeated, which we are about to prevent.
            warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended before")

    @guarded
    def _on_batch_end(self, outputs: Any) -> None:
        if self.progress is None:
            return
        if self.progress.is_first_in_pod:
            self.progress.loss.add(outputs.get("loss") if isinstance(outputs, Mapping) else outputs)
        if (step := self._step()) != self.progress.step:
            self.progress.end_step(step)
        else:
            self.move()

    def _advance(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_resuming:
            self._begin_epoch_again()
            self._go_to_position()
        self._before_batch()
        return original(*args, **kwargs)

    def _begin_epoch_again(self) -> None:
        """Lightning skips these hooks, in which scripts set up what the epoch's steps rely on."""
        trainer, call = self._trainer, self._part("trainer.call")
        if getattr(trainer.fit_loop, "restarted_mid_epoch", False):
            trainer.fit_loop.reset_restart_stage()
            call._call_callback_hooks(trainer, "on_train_epoch_start")
            call._call_lightning_module_hook(trainer, "on_train_epoch_start")

    @guarded
    def _go_to_position(self) -> None:
        """From the script's own checkpoint, Lightning may have to finish an epoch first."""
        self._is_resuming = False
        if self.ledger and self._position and self.progress and not self.progress.has_stepped:
            file = self.ledger.position_file(self._step(), self._trainer.global_rank)
            self._is_resuming = file.exists() and not self._position.restore(file)

    @guarded
    def _before_batch(self) -> None:
        if self._position is None:
            return
        self._position.note_batch()
        if self._has_script_saved and self.resumes:
            self._has_script_saved = False
            with suppress(OSError, RuntimeError):
                self._write_position()
        # Gradients that are still being accumulated are in no checkpoint.
        if self._trainer.global_step != self._global_step:
            self._global_step = self._trainer.global_step
            self.between_steps(self._step())

    def _write_position(self) -> None:
        if self.saver and self._position:
            rank = self._trainer.global_rank
            self._position.write(self.saver.ledger.position_file(self._step(), rank))

    def _write(self, folder: Path) -> Path:
        """It leaves out the barrier of `save_checkpoint`, which a rank that fails would miss."""
        strategy, path = self._trainer.strategy, folder / f"step={self._step()}.ckpt"
        checkpoint = self._trainer._checkpoint_connector.dump_checkpoint(False)
        with ExitStack() as stack:
            if self._is_asynchronous():
                direct = strategy.checkpoint_io.checkpoint_io
                stack.enter_context(replaced(strategy, "_checkpoint_io", direct))
            strategy.save_checkpoint(checkpoint, str(path))
        self._write_position()
        return path

    def _is_asynchronous(self) -> bool:
        return isinstance(
            self._trainer.strategy.checkpoint_io, self._part("plugins").AsyncCheckpointIO
        )

    def _save_for_script(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        began, self._is_script_saving = time.monotonic(), True
        try:
            result = original(*args, **kwargs)
        finally:
            self._is_script_saving = False
        self._on_save(time.monotonic() - began, *args, **kwargs)
        return result

    @guarded
    def _on_save(
        self, seconds: float, filepath: Any, weights_only: Any = False, *_: Any, **__: Any
    ) -> None:
        trainer = self._trainer
        is_whole = not weights_only and _is_local(filepath) and not self._is_asynchronous()
        is_final = trainer.should_stop and any(
            each.stopped_epoch for each in trainer.early_stopping_callbacks
        )
        path, self._has_script_saved = Path(filepath).resolve() if is_whole else None, is_whole
        self.script_has_saved(self._step(), path, seconds, is_final=is_final)
