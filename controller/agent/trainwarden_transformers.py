"""Follows, saves and resumes transformers' Trainer, and so its subclasses, such as TRL's.

A callback follows the steps. `train` is wrapped, since no callback can choose a checkpoint, and
`training_step` is, since no callback sees a loss that is NaN.
"""

from __future__ import annotations

import copy
import functools
import json
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from controller.agent import trainwarden_identity as identity
    from controller.agent import trainwarden_status as status
    from controller.agent import trainwarden_training as trainings
    from controller.agent.trainwarden_resume import Choice
    from controller.agent.trainwarden_saver import NotCovered, Writer
    from controller.agent.trainwarden_training import Training, guarded, replaced
else:
    import trainwarden_identity as identity
    import trainwarden_status as status
    import trainwarden_training as trainings
    from trainwarden_resume import Choice
    from trainwarden_saver import NotCovered, Writer
    from trainwarden_training import Training, guarded, replaced

_OLDEST, _NEXT_MAJOR = (4, 49), 6
# The arguments that tell one training from another.
_SETTINGS = ("learning_rate", "weight_decay", "max_steps", "num_train_epochs", "seed")
_EVENTS = ("train_begin", "epoch_begin", "step_begin", "step_end", "save")
_MOVES = ("substep_end", "prediction_step", "evaluate", "log", "epoch_end")


def attach(module: Any) -> None:
    trainings.check_version(sys.modules["transformers"].__version__, _OLDEST, _NEXT_MAJOR)
    original = module.Trainer.train

    @functools.wraps(original)
    def train(self: Any, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        if Training.is_under_way:
            return original(self, resume_from_checkpoint, *args, **kwargs)
        training = _Training(self, module)
        with training.following():
            training.hook_in()
            trial = args[0] if args else kwargs.get("trial")
            chosen = training.choose(resume_from_checkpoint, trial) if training.saves else None
            start = resume_from_checkpoint if chosen is None else chosen or None
            training.start = start
            return original(self, start, *args, **kwargs)

    module.Trainer.train = train


class _Training(Training):
    source = "transformers"
    loaders = (
        *("_load_from_checkpoint", "load_from_json", "deepspeed_load_checkpoint"),
        *("_load_optimizer_and_scheduler", "_load_scaler", "_load_rng_state"),
    )

    def __init__(self, trainer: Any, module: Any) -> None:
        super().__init__()
        # What `train` is given as `resume_from_checkpoint`.
        self.start: Any = None
        self._trainer, self._module = trainer, module
        self._epochs: int | None = None

    @guarded
    def hook_in(self) -> None:
        trainer, callback = self._trainer, self._callback()
        # Ours runs first, so that what others do at the start of a step is not in the checkpoint.
        trainer.callback_handler.callbacks.insert(0, callback)
        self.changes.callback(trainer.remove_callback, type(callback))
        if status.is_ours():
            # It would tell the agent's listener a wrong estimate, and 100% after an early stop.
            for each in trainer.callback_handler.callbacks[:]:
                if type(each).__name__ == "KubeflowCallback":
                    trainer.remove_callback(each)
        self.wrap(trainer, "training_step", self._training_step)

    def _training_step(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        loss = original(*args, **kwargs)
        if self.progress and self.progress.is_first_in_pod:
            self.progress.loss.add(loss)
        return loss

    def _callback(self) -> Any:
        def calling(method: Any) -> Any:
            return lambda *args, **kwargs: method()

        methods = {f"on_{name}": calling(getattr(self, f"_on_{name}")) for name in _EVENTS}
        methods.update({f"on_{name}": calling(self.move) for name in _MOVES})
        return trainings.callback_of(self._module.TrainerCallback, methods)

    @guarded
    def choose(self, given: Any, trial: object) -> str | None:
        """None leaves the script's argument as it is."""
        trainer, args = self._trainer, self._trainer.args
        if trial is not None:
            raise NotCovered(trainings.IN_SEARCH)
        if getattr(trainer, "is_distributed_loading_by_transformers", False):
            raise NotCovered("transformers cannot resume a model that is sharded as it loads")
        folder = Path(args.output_dir).resolve()
        settings = type(trainer).__name__, [getattr(args, name) for name in _SETTINGS]
        key = identity.key_of(folder, trainer.model, settings)
        choice = self._choice(given, folder)
        path = self.join(folder, key, args.process_index, args.world_size, choice)
        if self.resumed and self.resumed.is_final:
            self.wrap(trainer, "set_initial_training_values", self._without_epochs)
        return None if path == choice.path else path

    def _choice(self, given: Any, folder: Path) -> Choice:
        if not given:
            return Choice()
        last = self._module.get_last_checkpoint(str(folder)) if folder.is_dir() else None
        if not (named := last if given is True else given):
            return Choice()
        path = Path(named).resolve()
        if not last or path != Path(last).resolve():
            return Choice(str(path))
        state = path / "trainer_state.json"
        with suppress(OSError, ValueError):
            json.loads(state.read_text())
            if not (path / "checkpoint-is-incomplete.txt").exists():
                return Choice(str(path), True, state)
        return Choice(str(path), True)

    def _without_epochs(self, original: Any, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """From the checkpoint of its last step, Trainer would take one more before it stops."""
        self._epochs, *others = original(*args, **kwargs)
        return (0, *others)

    @guarded
    def _on_train_begin(self) -> None:
        trainer, args, state = self._trainer, self._trainer.args, self._trainer.state
        if self._epochs is not None:
            state.num_train_epochs = self._epochs
        step, loaded = state.global_step, self.start
        if loaded is True:
            loaded = Path(args.output_dir, f"checkpoint-{step}")
        path = str(Path(loaded).resolve()) if loaded else ""
        rank, local_rank = args.process_index, args.local_process_index
        progress = self.new_progress(rank, local_rank, step, state.max_steps, path)
        progress.is_script_saving = lambda: bool(
            trainer.control.should_save or (self.saver and self.saver.unconfirmed)
        )
        size = trainings.size_of(trainer.model)
        self.begin(progress, Writer(self._write, size, args.should_save, args.save_on_each_node))
        if self.resumed:
            self._restore_patience()

    def _early_stoppers(self) -> list[Any]:
        callbacks = self._trainer.callback_handler.callbacks
        return [each for each in callbacks if hasattr(each, "early_stopping_patience_counter")]

    def _restore_patience(self) -> None:
        """Trainer saves the count of evaluations without a gain, but does not load it."""
        for each in self._early_stoppers():
            with suppress(KeyError, TypeError):
                saved = self._trainer.state.stateful_callbacks[type(each).__name__]["attributes"]
                each.early_stopping_patience_counter = saved["early_stopping_patience_counter"]

    @guarded
    def _on_step_begin(self) -> None:
        """Trainer restores the random state at just these two points.

        They are the start of an epoch, and within one the moment when a step's batches have been
        fetched. By then the step before has also had its evaluation.
        """
        self.between_steps(self._trainer.state.global_step)

    _on_epoch_begin = _on_step_begin

    @guarded
    def _on_step_end(self) -> None:
        if self.progress:
            self.progress.end_step(self._trainer.state.global_step)

    @guarded
    def _on_save(self) -> None:
        args, state = self._trainer.args, self._trainer.state
        if self.progress is None:
            return
        path = Path(args.output_dir, f"checkpoint-{state.global_step}").resolve()
        is_whole = not args.save_only_model and not state.is_hyper_param_search
        # A script may stop for other reasons, such as a signal, and expect to go on later.
        is_final = state.global_step >= state.max_steps or any(
            self._trainer.control.should_training_stop
            and each.early_stopping_patience_counter >= each.early_stopping_patience
            for each in self._early_stoppers()
        )
        seconds = time.monotonic() - self.progress.moved_at
        whole = path if is_whole else None
        self.script_has_saved(state.global_step, whole, seconds, is_final=is_final)

    def _write(self, folder: Path) -> Path:
        trainer, args, state = self._trainer, self._trainer.args, self._trainer.state
        settings = {
            "output_dir": str(folder),
            "push_to_hub": False,
            "save_only_model": False,
            # This keeps ours from being taken for the best checkpoint. It also skips a barrier,
            # which a rank whose disk is full would never reach.
            "save_strategy": type(args.save_strategy)("no"),
        }
        with ExitStack() as stack:
            for name, value in settings.items():
                stack.enter_context(replaced(args, name, value))
            callbacks = copy.deepcopy(state.stateful_callbacks)
            stack.enter_context(replaced(state, "stateful_callbacks", callbacks))
            trainer._save_checkpoint(trainer.model_wrapped, None)
        return folder / f"checkpoint-{state.global_step}"
