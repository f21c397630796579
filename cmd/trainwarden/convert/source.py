"""The job that is being converted, and a record of which of its fields have been used.

A rule takes the fields that it converts. Any other field is reported, so one that no rule knows
of, such as a field that a kind gains later, cannot be lost unnoticed.
"""

from collections.abc import Iterator
from typing import Any

from controller.api.job import Job
from controller.api.schema import Fault, Json


class Source:
    def __init__(self, document: Json, job: Job) -> None:
        """`job` is the document with its defaults, and has no faults."""
        self.job = job
        self.warnings: list[Fault] = []
        self.errors: list[Fault] = []
        self._document = document
        self._taken = {"apiVersion", "kind"}

    def peek(self, path: str) -> Any:
        """The value as it was written, or None. The field does not count as used."""
        value: Any = self._document
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def take(self, *paths: str) -> Any:
        """The first of these fields that is set. All count as used, with everything in them."""
        self._taken.update(paths)
        return next((value for value in map(self.peek, paths) if value is not None), None)

    def policy_paths(self, name: str) -> list[str]:
        """The places of a run policy's field, of which some kinds have two. Those set lead."""
        paths = (f"spec.runPolicy.{name}", f"spec.{name}")
        return sorted(paths, key=lambda path: self.peek(path) is None)

    def warn(self, path: str, problem: str) -> None:
        self.warnings.append(Fault(path, problem))

    def drop(self, path: str, why: str) -> None:
        """Gives the reason for leaving a field out, if it is set."""
        if self.take(path) is not None:
            self.warn(path, f"is left out: {why}")

    def refuse(self, path: str, problem: str) -> None:
        self.errors.append(Fault(path, problem))

    def untaken(self) -> Iterator[Fault]:
        for key, value in self._document.items():
            yield from self._untaken(value, key)

    def _untaken(self, value: Any, path: str) -> Iterator[Fault]:
        if path in self._taken or value in (None, {}, []):
            return
        if isinstance(value, dict) and any(each.startswith(f"{path}.") for each in self._taken):
            for key, item in value.items():
                yield from self._untaken(item, f"{path}.{key}")
        else:
            yield Fault(path, "is left out: it has no equivalent in a new TrainJob")


def walk(value: Any, path: str) -> Iterator[tuple[str, str | int, Any]]:
    """The path, the key or index, and the value of everything inside `value`."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            inner = f"{path}[{key}]" if isinstance(key, int) else f"{path}.{key}".removeprefix(".")
            yield inner, key, item
            yield from walk(item, inner)
