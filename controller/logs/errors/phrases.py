"""Finds the class of an error by the phrases in its text."""

import re
from collections.abc import Iterable
from functools import cache

from controller.api.error_classes import ERROR_CLASSES


def classify(texts: Iterable[str]) -> str | None:
    """The name of the first class that has a pattern in one of these lines."""
    return _first_match(texts, _phrases(hints=False))


def guess_class(texts: Iterable[str]) -> str | None:
    """The name of the first class that has a hint in these lines, which must be an error's."""
    return _first_match(texts, _phrases(hints=True))


def _first_match(texts: Iterable[str], phrases: list[tuple[str, str, str]]) -> str | None:
    lines = [f"\n{text.strip().lower()}" for text in texts]
    joined = "".join(lines)
    for name, longest, phrase in phrases:
        # The substring test rules out most phrases, which then need not be compiled.
        if longest in joined and any(_regex(phrase).match(line) for line in lines):
            return name
    return None


@cache
def _phrases(*, hints: bool) -> list[tuple[str, str, str]]:
    """Each phrase, after its class's name and the longest plain text in it."""
    return [
        (name, max(_parts(phrase), key=len), phrase)
        for name, error_class in ERROR_CLASSES.items()
        for phrase in (error_class.hints if hints else error_class.patterns)
    ]


def _parts(phrase: str) -> list[str]:
    return phrase.replace("^", "\n").removesuffix("$").split("*")


@cache
def _regex(phrase: str) -> re.Pattern[str]:
    parts = [re.escape(part) for part in _parts(phrase)]
    if phrase.endswith("$"):
        parts[-1] += r"\b"
    # An atomic group keeps the first place at which it finds its part, so nothing is tried twice.
    return re.compile("".join(f"(?>.*?{part})" for part in parts), re.DOTALL)
