"""What jobs and pods write reaches the demo's screen as text and nothing else."""

import io
import re

import pytest
from rich.console import Console

from controller.api.status import Condition
from controller.views.replicas import Replicas
from trainwarden.demo.screen import Screen

MISCHIEF = "[/x][red]:smile:\x1b]0;t\x07\x1b[2J\x9b\r\n\u202e"
SPELT_OUT = r"[/x][red]:smile:\x1b]0;t\x07\x1b[2J\x9b\r\n\u202e"


def shown(draw, *, terminal, width=200):
    output = io.StringIO()
    console = Console(file=output, force_terminal=terminal, width=width, _environ={"TERM": "xterm"})
    draw(Screen(console))
    return output.getvalue()


def live_view(screen):
    with screen.live() as show:
        show(Condition("Running", "True"), [Replicas("pod-0", 1, MISCHIEF, 0, "")], 1)


@pytest.mark.parametrize("terminal", [True, False])
@pytest.mark.parametrize(
    "draw",
    [
        lambda screen: screen.output("pod-0", [MISCHIEF]),
        lambda screen: screen.state(Condition("Running", "True", "", MISCHIEF), 1),
        lambda screen: screen.state(Condition("Failed", "True", MISCHIEF, ""), 1),
    ],
    ids=["output", "message", "reason"],
)
def test_markup_and_escapes_are_spelt_out(draw, terminal):
    text = shown(draw, terminal=terminal)

    if terminal:
        text = re.sub(r"\x1b\[[\d;]*m", "", text)  # Our own colours.
    assert SPELT_OUT in text
    assert text.removesuffix("\n").isprintable()


def test_the_live_view_is_for_terminals_only():
    assert SPELT_OUT in shown(live_view, terminal=True)
    assert shown(live_view, terminal=False) == ""


def test_a_long_message_wraps_in_a_terminal_and_stays_one_line_in_a_pipe():
    def draw(screen):
        screen.state(Condition("Blocked", "True", "Why", "word " * 30), 1)

    assert shown(draw, terminal=False, width=60) == f"  1.0s Blocked    Why:{' word' * 30}\n"
    wrapped = shown(draw, terminal=True, width=60)
    assert wrapped.count("word") == 30
    assert wrapped.splitlines()[1].startswith(" " * 18 + "word")
