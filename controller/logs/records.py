"""Tells the agent's records from the program's own output, with which they share a log."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec

from controller.api.logs import MARK

_START = MARK + "{"
_MAX_RECORD = 4096

T = TypeVar("T")


def split_record(text: str) -> tuple[str, str]:
    """What the program wrote on a line, and the JSON of the record that ends it, if one does."""
    start = text.find(_START, max(len(text) - _MAX_RECORD, 0))
    return (text, "") if start < 0 else (text[:start], text[start + len(MARK) :].rstrip())


def decode_record(record: str, decoder: msgspec.json.Decoder[T]) -> T | None:
    """None unless it is of the decoder's type. A program can print anything after the mark."""
    try:
        return decoder.decode(record) if record else None
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def without_records(rows: Iterable[tuple[T, str]]) -> Iterator[tuple[T, str]]:
    """The program's lines, each with whatever came with it, such as its time.

    A record begins with a newline, so it follows an empty line unless the program had one open.
    """
    empty: list[tuple[T, str]] = []
    for key, text in rows:
        output, record = split_record(text)
        if not record:
            yield from empty
        empty = []
        if output.strip("\r"):
            yield key, output
        elif not record:
            empty = [(key, text)]
    yield from empty
