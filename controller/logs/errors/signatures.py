"""Finds the class of an error from its words."""

import re
from collections.abc import Iterable
from functools import cache

from controller.api.error_classes import ERROR_CLASSES


def classify(texts: Iterable[str]) -> str | None:
    """The name of the first class that has a pattern in one of these lines."""
    lines = [f"\n{text.strip().lower()}" for text in texts]
    joined = "".join(lines)
    for name, start, pattern in _patterns():
        # Few patterns get past the first test, and only those are ever compiled.
        if start in joined and any(_regex(pattern).match(line) for line in lines):
            return name
    return None


@cache
def _patterns() -> list[tuple[str, str, str]]:
    """Each pattern, after its class's name and the plain text that it starts with."""
    return [
        (name, pattern.replace("^", "\n").removesuffix("$").partition("*")[0], pattern)
        for name, error_class in ERROR_CLASSES.items()
        for pattern in error_class.patterns
    ]


@cache
def _regex(pattern: str) -> re.Pattern[str]:
    parts = [re.escape(part) for part in pattern.replace("^", "\n").removesuffix("$").split("*")]
    if pattern.endswith("$"):
        parts[-1] += r"\b"
    # An atomic group keeps the first place at which it finds its part, so nothing is tried twice.
    return re.compile("".join(f"(?>.*?{part})" for part in parts), re.DOTALL)
