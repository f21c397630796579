"""Regular expressions that cost nothing until a log is read."""

import re
from collections.abc import Callable
from functools import cache


def lazy_regex(pattern: str) -> Callable[[], re.Pattern[str]]:
    """A function that returns the pattern, which it compiles on the first call."""
    return cache(lambda: re.compile(pattern, re.ASCII))
