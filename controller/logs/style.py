"""Learns how a job shows its progress, and so how far its silence can be trusted.

A progress bar writes no newline, and the container runtime holds such output back until 16 KiB
have built up. A job that draws one can therefore be silent for hours while it trains.
"""

from collections.abc import Sequence
from itertools import pairwise

from controller.logs.lines import RawLine
from controller.logs.steps import Step, last_steps

# This many steps show that a job has begun to train, and what its pace is.
_REGULAR_STEPS = 3
_MAX_STEPS = 50


class OutputStyle:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        # By replica, its latest steps.
        self._steps: dict[str, list[Step]] = {}
        self._counts_in_lines = self._draws_bars = False
        # True once several steps have been seen, in whatever form.
        self.is_regular = False

    @property
    def prints_steps(self) -> bool:
        """True if the job gives its steps lines of their own, and has drawn no bar among them."""
        return self._counts_in_lines and not self._draws_bars

    def take(self, replica: str, output: Sequence[RawLine]) -> float:
        """Returns the longest gap between the steps in these lines, in seconds."""
        known = self._steps.get(replica, [])
        new = last_steps(output, self._pattern, _MAX_STEPS)
        steps = list({_identity(each): each for each in (*known, *new)}.values())
        steps.sort(key=lambda each: each.line.at)
        self.is_regular |= len(steps) >= _REGULAR_STEPS
        counted = [each for each in steps if each.label is not None]
        self._counts_in_lines |= any(
            each.label == counted[-1].label and self._differ(each, counted[-1]) for each in counted
        )
        # Bars before the first step, as for a download, say nothing about the training.
        if self._counts_in_lines and counted:
            self._draws_bars |= any(e.is_bar and e.at > counted[0].line.at for e in output)
        # A controller follows thousands of jobs, so it does not keep the lines themselves.
        self._steps[replica] = [
            each._replace(line=RawLine(each.line.at, "")) for each in steps[1 - _REGULAR_STEPS :]
        ]
        return max(((b.line.at - a.line.at).total_seconds() for a, b in pairwise(new)), default=0)

    def _differ(self, earlier: Step, later: Step) -> bool:
        """Several ranks may print the same line at once, and that is a single step."""
        is_later = (later.line.at - earlier.line.at).total_seconds() >= 1
        return earlier.value != later.value or (bool(self._pattern) and is_later)


def _identity(step: Step) -> tuple[object, str]:
    return step.line.at, str(step.value)
