"""How the demo looks: a transcript, and in a terminal a live view of the pods beneath it.

Everything is printed as `Text`, never as markup, and what a job or a pod wrote is escaped first.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from controller.api.status import Condition
from controller.runtime.logs import escaped
from controller.views.replicas import Replicas

ShowProgress = Callable[[Condition, Iterable[Replicas], float], None]
"""Told a job's state, its replicas, and the seconds since it was submitted."""

_COLOURS = {"Running": "cyan", "Succeeded": "green", "Failed": "red", "Blocked": "yellow"}
_DIAGNOSES = ("Failed", "Blocked")
_MARGIN = 18


class Screen:
    def __init__(self, console: Console) -> None:
        self._console = console

    def say(self, line: str, style: str = "") -> None:
        # A terminal wraps a long line by itself, and a pipe wants it whole.
        self._console.print(_text(line, style), soft_wrap=True)

    def heading(self, title: str, command: str) -> None:
        self.say("")
        self.say(title, "bold")
        self.say(f"$ {command}", "dim")

    def state(self, state: Condition, elapsed: float) -> None:
        colour = _COLOURS.get(state.type, "default")
        label = _text(f"{elapsed:5.1f}s ", "dim") + _text(state.type, f"bold {colour}")
        if state.type in _DIAGNOSES:
            self._entry(label, _text(f"{state.reason}: ", f"bold {colour}") + _text(state.message))
        else:
            self._entry(label, _text(state.message))

    def output(self, source: str, lines: Iterable[str]) -> None:
        for line in lines:
            label = _text(f"{source:>{_MARGIN - 3}.{_MARGIN - 3}} |", "dim")
            self._entry(label, _text(line.removesuffix("\r").expandtabs()))

    @contextmanager
    def live(self) -> Iterator[ShowProgress]:
        """The view goes with the block, and leaves the transcript."""
        if not self._console.is_interactive:
            yield lambda *_: None
            return
        spinner = Spinner("dots" if self._console.encoding.startswith("utf") else "line")

        def show(state: Condition, replicas: Iterable[Replicas], elapsed: float) -> None:
            spinner.update(text=_text(f"{state.type}, {elapsed:.0f} s", "bold"))
            table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
            for each in replicas:
                colour = _COLOURS.get(each.status, "dim")
                table.add_row(_text(each.names), _text(each.status, colour))
            live.update(Group(Text(), spinner, table))

        with Live(console=self._console, transient=True, refresh_per_second=8) as live:
            yield show

    def _entry(self, label: Text, body: Text) -> None:
        """In a terminal, a long body wraps beside its label."""
        label.pad_right(max(1, _MARGIN - len(label)))
        room = self._console.width - len(label)
        wraps = self._console.is_terminal and room > _MARGIN
        for line in body.wrap(self._console, room) if wraps else [body]:
            line.rstrip()
            self._console.print(label + line, soft_wrap=True)
            label = Text(" " * len(label))


def _text(content: str, style: str = "") -> Text:
    # As a span, since a Text's own style would spread to whatever is added to it.
    return Text.assemble((escaped(content), style))
