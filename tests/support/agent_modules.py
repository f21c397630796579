"""The agent's modules, which import one another by the names that they have in a pod."""

import importlib
import sys
from pathlib import Path

import controller.agent


def agent_module(name):
    sys.path.append(folder := str(Path(controller.agent.__file__).parent))
    try:
        return importlib.import_module(f"trainwarden_{name}")
    finally:
        sys.path.remove(folder)
