"""The files that `validate`, `submit` and `convert` are given, and the issues found in them."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import click
import msgspec

from controller.api.schema import Fault
from controller.api.text import shorten
from trainwarden.terminal import safe, styled
from trainwarden.validate.documents import MAX_BYTES, Node, Reader, UnreadableError
from trainwarden.validate.offline import place_of

ERROR, WARNING = "error", "warning"
NOT_AN_OBJECT = Fault("", "is not an object with an apiVersion and a kind")
_SUFFIXES = (".yaml", ".yml", ".json")


class ValidationIssue(msgspec.Struct, frozen=True):
    file: str
    line: int
    severity: str
    path: str
    message: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        severity = styled(self.severity, "red" if self.severity == ERROR else "yellow")
        words = ": ".join(filter(None, (shorten(self.path, 300), shorten(self.message))))
        return f"{safe(place)}: {severity}: {safe(words)}"


class InputFile:
    """The name `-` is standard input."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.issues: list[ValidationIssue] = []

    @property
    def errors(self) -> list[ValidationIssue]:
        return [each for each in self.issues if each.severity == ERROR]

    def documents(self) -> Iterator[tuple[list[Node], list[tuple[int, Fault]]]]:
        """Each document's objects, and the reader's remarks. All else is reported as an error."""
        try:
            with click.open_file(self._name, "rb") as stream:
                data = stream.read(MAX_BYTES + 1)
        except OSError as error:
            self.add(0, ERROR, Fault("", f"cannot be read: {error.strerror}"))
            return
        reader = Reader()
        for document in reader.documents(data):
            remarks, reader.remarks = reader.remarks, []
            if isinstance(document, UnreadableError):
                self.add(document.line, ERROR, Fault("", str(document)))
                continue
            items = list(_items_of(document))
            for item in (each for each in items if not isinstance(each.value, dict)):
                self.report(item, ERROR, [NOT_AN_OBJECT])
            yield [each for each in items if isinstance(each.value, dict)], remarks

    def report(self, node: Node, severity: str, faults: Iterable[Fault]) -> None:
        for fault in faults:
            self.add(node.line_of(place_of(fault)), severity, fault)

    def add(self, line: int, severity: str, fault: Fault) -> None:
        label = "<stdin>" if self._name == "-" else self._name
        self.issues.append(ValidationIssue(label, line, severity, fault.path, fault.problem))


def files_of(name: str) -> list[str]:
    if name == "-" or not Path(name).is_dir():
        return [name]
    return sorted(
        str(path)
        for path in Path(name).rglob("*")
        if path.suffix in _SUFFIXES and path.is_file()
        if not any(part.startswith(".") for part in path.relative_to(name).parts)
    )


def _items_of(document: Node) -> Iterator[Node]:
    """The objects in a List, or else the document itself."""
    value = document.value
    is_list = isinstance(value, dict) and str(value.get("kind")).endswith("List")
    if not (is_list and isinstance(value.get("items"), list)):
        yield document
        return
    places = document.parts.get("items", document).parts
    # The items of a PyTorchJobList need not repeat their kind.
    implied = {"apiVersion": value.get("apiVersion"), "kind": value["kind"].removesuffix("List")}
    for index, item in enumerate(value["items"]):
        place = places.get(str(index), Node(None, document.line))
        whole = implied | item if implied["kind"] and isinstance(item, dict) else item
        yield from _items_of(Node(whole, place.line, place.parts))
