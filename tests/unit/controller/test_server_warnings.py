"""Which of the API server's warnings are shown."""

import pytest

from controller.kube.errors import (
    MAX_LENGTH,
    MAX_PER_PERIOD,
    OVERFLOW,
    PERIOD_SECONDS,
    ServerWarnings,
)


@pytest.mark.parametrize(
    ("header", "texts"),
    [
        (rb'299 - "unknown field \"a\\b\""', [r'unknown field "a\b"']),
        ('299 - "café"'.encode(), ["café"]),
        (b'299 - "caf\xe9"', ["caf\ufffd"]),
        (b'299 host:443 "a, b" "Sat, 25 Aug 2012 23:34:45 GMT",299 - "c"', ["a, b", "c"]),
        (b'110 cache "Response is Stale", 299 - "a"', ["a"]),
        (b'299 - "%s"' % (b"x" * 60_000), ["x" * (MAX_LENGTH - 3) + "..."]),
        (b'299 - ""', []),
        (b'299 - "unfinished', []),
        (b"299", []),
    ],
    ids=["escapes", "utf-8", "latin-1", "joined", "cache", "long", "empty", "open", "bare"],
)
def test_texts_of_a_header(header, texts):
    shown = []
    ServerWarnings(shown.append).report(header)
    assert shown == texts


def test_repeats_and_floods_are_held_back_until_the_next_period():
    now, shown = 0, []
    warnings = ServerWarnings(shown.append, lambda: now)
    for number in range(3 * MAX_PER_PERIOD):
        warnings.report(b'299 - "0"')
        warnings.report(b'299 - "%d"' % number)
    assert shown == [*map(str, range(MAX_PER_PERIOD)), OVERFLOW]

    shown.clear()
    now += PERIOD_SECONDS
    warnings.report(b'299 - "0", 299 - "new", 299 - "0"')
    assert shown == ["0", "new"]
