"""Loads the agent's part for a framework when the script imports that framework, and no sooner.

Every start of Python loads this file, so it follows the rules at the top of
`trainwarden_probe.py`. The parts that it loads may use the whole standard library.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

_FOLDER = __file__.rpartition("/")[0]
# By a framework's module, our module whose `attach` takes it.
_ADAPTERS = {
    "torch.optim.optimizer": "trainwarden_optimizer",
    "transformers.trainer": "trainwarden_transformers",
    "lightning.pytorch.trainer.trainer": "trainwarden_lightning",
    "pytorch_lightning.trainer.trainer": "trainwarden_lightning",
}


class Finder:
    """It also finds the agent's own modules, since their folder is not on `sys.path`."""

    def __init__(self) -> None:
        # Another finder that wraps imports may ask us again for the same name.
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.startswith("trainwarden_"):
            finder = sys.modules["_frozen_importlib_external"].PathFinder
            own: ModuleSpec | None = finder.find_spec(name, [_FOLDER])
            return own
        if name not in _ADAPTERS or name in self._finding:
            return None
        self._finding.add(name)
        try:
            finders = (each for each in sys.meta_path if hasattr(each, "find_spec"))
            specs = (each.find_spec(name, path, target) for each in finders)
            spec = next(filter(None, specs))
            _attach_after(spec.loader, name)
            return spec
        except Exception:
            return None
        finally:
            self._finding.discard(name)


def _attach_after(loader: Any, name: str) -> None:
    execute = loader.exec_module

    def exec_module(module: Any) -> None:
        execute(module)
        # One loader may serve many modules, as that of a zip file does.
        if module.__name__ == name:
            vars(loader).pop("exec_module", None)
            try:
                __import__(_ADAPTERS[name]).attach(module)
            except Exception as error:
                _report(name.partition(".")[0], error)

    loader.exec_module = exec_module


def _report(framework: str, error: Exception) -> None:
    try:  # noqa: SIM105
        __import__("trainwarden_progress").notices.add("NotCovered", f"{framework}: {error}")
    except Exception:
        pass
