"""A description of one long-running process of the cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Program:
    """It runs in the cluster's folder, and of the caller's variables gets only GOGC."""

    executable: Path
    arguments: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        """What the program and its log are called."""
        return self.executable.name


def flags(values: Mapping[str, object]) -> list[str]:
    """Spell options the way Go programs take them."""
    return [f"--{name}={value}" for name, value in values.items()]
