"""Keeps what Lightning's checkpoints lack: the random state, the place in an epoch, the metrics.

A loader's order comes from the random state at two moments: when its iterator is made, and when
its first batch is fetched. A resume repeats both, and skips the batches that have been trained on.
"""

from __future__ import annotations

import itertools
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def _generators(loaders: list[Any]) -> list[Any]:
    owners = []
    for loader in loaders:
        batch_sampler = getattr(loader, "batch_sampler", None)
        owners += [
            loader,
            getattr(loader, "sampler", None),
            getattr(batch_sampler, "sampler", None),
        ]
    found = (getattr(each, "generator", None) for each in owners)
    return [each for each in found if isinstance(each, sys.modules["torch"].Generator)]


def _random_state(loaders: list[Any]) -> dict[str, Any]:
    """Of plain values and tensors, which PyTorch loads without running any code."""
    torch = sys.modules["torch"]
    state = {"python": random.getstate(), "torch": torch.get_rng_state()}
    state["generators"] = [each.get_state() for each in _generators(loaders)]
    if numpy := sys.modules.get("numpy.random"):
        name, keys, *others = numpy.get_state()
        state["numpy"] = (name, keys.tolist(), *others)
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state()
    return state


def _set_random_state(state: dict[str, Any], loaders: list[Any]) -> None:
    torch = sys.modules["torch"]
    random.setstate(state["python"])
    torch.set_rng_state(state["torch"])
    for generator, saved in zip(_generators(loaders), state["generators"]):  # noqa: B905
        generator.set_state(saved)
    if "numpy" in state and "numpy.random" in sys.modules:
        sys.modules["numpy.random"].set_state(state["numpy"])
    if "cuda" in state and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(state["cuda"])


class _Skipping:
    """A batch sampler whose first pass leaves out some batches, so that they are never loaded."""

    def __init__(self, loader: Any, batches: int, first_state: dict[str, Any]) -> None:
        self._loader, self._sampler, self._batches = loader, loader.batch_sampler, batches
        self._first_state = first_state

    def __len__(self) -> int:
        return len(self._sampler)

    @property
    def sampler(self) -> Any:
        return self._sampler.sampler

    def __iter__(self) -> Iterator[Any]:
        batches, self._batches, loaders = self._batches, 0, [self._loader]
        # A loader with workers begins to sample as soon as its iterator is made.
        later = _random_state(loaders) if batches and not self._loader.num_workers else None
        if later:
            _set_random_state(self._first_state, loaders)
        indexes = iter(self._sampler)
        _discard(indexes, batches)
        if later:
            _set_random_state(later, loaders)
        yield from indexes


def _discard(items: Iterator[Any], count: int) -> None:
    for _ in range(count):
        next(items, None)


class Position:
    def __init__(self, trainer: Any) -> None:
        self._trainer, self._loop = trainer, trainer.fit_loop
        # The random state at those two moments of the present epoch.
        self._at_iterator: dict[str, Any] | None = None
        self._at_first_batch: dict[str, Any] | None = None

    @property
    def _loaders(self) -> list[Any]:
        return list(self._loop._combined_loader.flattened)

    @property
    def _place(self) -> tuple[int, int, int]:
        batches = self._loop.epoch_loop.batch_progress.current.ready
        return self._trainer.world_size, self._trainer.current_epoch, batches

    def noting(self, fetcher_class: Any) -> Any:
        """Returns an `__iter__` for Lightning's fetchers."""
        original = fetcher_class.__iter__

        def make_iterator(fetcher: Any) -> Any:
            try:
                if fetcher is self._loop._data_fetcher:
                    self._at_iterator = _random_state(self._loaders)
                    # Workers that persist are seeded only once.
                    kept = (getattr(each, "_iterator", None) for each in self._loaders)
                    self._at_iterator["is_first"] = all(each is None for each in kept)
            except Exception:
                self._at_iterator = None
            return original(fetcher)

        return make_iterator

    def note_batch(self) -> None:
        """Call it before each batch is fetched."""
        if self._place[2] == 0:
            self._at_first_batch = _random_state(self._loaders)

    def write(self, file: Path) -> None:
        states = self._at_iterator, self._at_first_batch, _random_state(self._loaders)
        file.parent.mkdir(parents=True, exist_ok=True)
        new = file.with_suffix(".new")
        # A scheduler or a callback may need the last validation's metrics before the next one.
        metrics = {
            name: each.cpu()
            for name, each in self._trainer.callback_metrics.items()
            if hasattr(each, "cpu")
        }
        sys.modules["torch"].save({"place": self._place, "states": states, "metrics": metrics}, new)
        new.replace(file)

    def restore(self, file: Path) -> bool:
        """Call it before a batch is fetched. False if the file is for another place."""
        saved = sys.modules["torch"].load(file, weights_only=True)
        if tuple(saved["place"]) != self._place:
            return False
        at_iterator, at_first_batch, latest = saved["states"]
        if at_iterator and at_first_batch and not self._resumes_by_itself():
            self._replay(at_iterator, at_first_batch, batches=saved["place"][2])
        _set_random_state(latest, self._loaders)
        for name, value in saved["metrics"].items():
            self._trainer.callback_metrics.setdefault(
                name, value.to(self._trainer.strategy.root_device)
            )
        self._at_iterator, self._at_first_batch = at_iterator, at_first_batch
        # Lightning would otherwise repeat the end of the last batch, and skip a scheduler's step.
        self._loop._restarting = self._loop.epoch_loop._restarting = False
        return True

    def _resumes_by_itself(self) -> bool:
        """True if the script keeps its own place in the data, or fetches its own batches."""
        parts = [
            (e, getattr(e, "dataset", None), getattr(e, "sampler", None)) for e in self._loaders
        ]
        datamodule = self._trainer.datamodule
        return (
            any(hasattr(each, "load_state_dict") for each in itertools.chain(*parts))
            or bool(datamodule and datamodule.state_dict())
            or type(self._loop._data_fetcher).__name__ != "_PrefetchDataFetcher"
        )

    def _has_sampler(self, loader: Any) -> bool:
        is_stream = isinstance(loader.dataset, sys.modules["torch.utils.data"].IterableDataset)
        is_sized = self._loop._data_fetcher.length is not None
        return is_sized and not is_stream and loader.batch_sampler is not None

    def _replay(self, at_iterator: Any, at_first_batch: Any, batches: int) -> None:
        loaders, fetcher = self._loaders, self._loop._data_fetcher
        for each in loaders if at_iterator["is_first"] else ():
            if getattr(each, "_iterator", None) is not None:
                each._iterator = None
        loader, plain = loaders[0], sys.modules["torch.utils.data"].DataLoader
        is_plain = len(loaders) == 1 and type(loader).__iter__ is plain.__iter__
        _set_random_state(at_iterator, loaders)
        if is_plain and self._has_sampler(loader):
            sampler = loader.batch_sampler
            # A DataLoader refuses to have its sampler set.
            vars(loader)["batch_sampler"] = _Skipping(loader, batches, at_first_batch)
            if loader._iterator is not None:
                loader._iterator._index_sampler = loader.batch_sampler
            try:
                iter(fetcher)
            finally:
                vars(loader)["batch_sampler"] = sampler
            fetcher.fetched += batches
        else:
            iter(fetcher)
            _set_random_state(at_first_batch, loaders)
            _discard(fetcher, batches)
