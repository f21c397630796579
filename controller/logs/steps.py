"""Finds steps of training in a job's output: in progress bars, and in lines of their own."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from controller.api.recovery import compile_pattern
from controller.logs.lines import MAX_SEARCHED, RawLine, lazy_regex

# Only this many of a bar's latest redraws are searched.
_MAX_REDRAWS = 50
# Our own patterns are slower than a job's, so they search only this many of the last lines.
_MAX_LINES = 200
_MAX_MATCHES, _MAX_VALUE = 200, 200
# A count of steps, as in "step 10", "iteration 10/500" or "[10/500] loss 0.3".
_COUNT = lazy_regex(
    r"(?i)(?<![a-z])(?:step|iter|iteration|batch|round)\W{0,12}(\d+)"
    r"|\[ {0,9}(\d+) ?/ ?\d+(?=.{0,60}loss)"
)
# What also changes as training goes on, but is often printed beside a bar.
_SIGN = lazy_regex(
    r"(?i)(?<![\d/])(\d+)(?:/[\d?]+ +[\[━]|it \[)|(?<![a-z])(?:loss|epoch)\W{0,4}(\d[\d.]*)"
)
_DIGITS = lazy_regex(r"[\d ]+")


class Step(NamedTuple):
    line: RawLine
    # It differs from one step to the next. It is only ever compared.
    value: object
    # The words before the count, if the step has a line of its own that counts it. Otherwise None.
    label: str | None = None


def step_in(line: RawLine, pattern: str) -> Step | None:
    """The latest step that the line shows. A job's own pattern replaces ours."""
    for text in line.text.rstrip("\r").rsplit("\r", _MAX_REDRAWS)[::-1][:_MAX_REDRAWS]:
        if pattern:
            if match := _last_match(pattern, text):
                group = (match.groups() or ("",))[0]
                value = group[:_MAX_VALUE] if group else (line.at, len(line.text))
                return Step(line, value, None if line.is_bar else "")
        elif not line.is_bar and (count := _COUNT().search(text, 0, MAX_SEARCHED)):
            label = _DIGITS().sub("", text[: count.end()])
            return Step(line, (label, _COUNT().findall(text, 0, MAX_SEARCHED)), label)
        elif signs := _SIGN().findall(text, 0, MAX_SEARCHED):
            return Step(line, signs)
    return None


def counts_in(text: str) -> Iterator[re.Match[str]]:
    """Each match ends with the digits of a count of steps, which are its last group."""
    return _COUNT().finditer(text, 0, MAX_SEARCHED)


def _last_match(pattern: str, text: str) -> re.Match[str] | None:
    """Each search may read the whole text, so only a few are made, and only near its end."""
    compiled = compile_pattern(pattern)
    if (first := compiled.search(text)) is None:
        return None
    later = compiled.finditer(text, max(first.end(), len(text) - MAX_SEARCHED))
    return [first, *islice(later, _MAX_MATCHES)][-1]


def last_steps(lines: Sequence[RawLine], pattern: str, most: int) -> list[Step]:
    """The steps of the last lines that have one, the oldest first."""
    steps: list[Step] = []
    for line in reversed(lines if pattern else lines[-_MAX_LINES:]):
        if len(steps) == most:
            break
        if step := step_in(line, pattern):
            steps.append(step)
    return steps[::-1]
