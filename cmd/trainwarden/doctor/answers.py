"""What a check yields."""

from collections.abc import Iterator

OK, WARNING, FAILED = "ok", "warning", "failed"

# A status, a finding, and perhaps a fix.
Answers = Iterator[tuple[str, str] | tuple[str, str, str]]
