"""Condenses a log of any size to a few thousand lines that show how the program ended.

Those are its last lines, and the lines around the first error of each kind since the program last
trained. So a cause is found however many secondary errors follow it.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from msgspec.structs import replace

from controller.logs.errors.messages import TROUBLE
from controller.logs.errors.phrases import classify
from controller.logs.lines import MAX_SEARCHED, LogLine, all_lines, lazy_regex, step_words_in
from controller.masking import mask

# Rows are searched a block at a time, and the last two blocks are kept whole.
_BLOCK_ROWS = 1000
# A traceback stands before the line that states its error, and a launcher's report after it.
_ROWS_BEFORE, _ROWS_AFTER = 200, 80
_MAX_KINDS = 32
# A block that ends with this many different steps among that many rows shows training.
_STEPS, _LAST_ROWS = 3, 50
# These limit the time that a block can take, and the memory for what is known of rows.
_MAX_TRIED, _MAX_REMEMBERED = 200, 20_000
# Of a longer row, this much is kept at each end.
_HALF_ROW = 3000
# A secret may have lost its label at a cut, so this much is dropped after one.
_UNSAFE = 300
# Rows that differ only in numbers and addresses say the same.
_NUMERALS = b"0123456789abcdef"
# Each of these is part of a word of `TROUBLE`. To look for them is much faster.
_SIGNS = (
    *(b"rror", b"RROR", b"xception", b"ail", b"ault", b"atal", b"ATAL", b"NCCL WARN", b"Killed"),
    *(b"Abort", b"ssh: ", b"terminate", b"imeout", b"imed out", b"onnection", b"Xid", b"f memory"),
)
_STATEMENT = lazy_regex(
    r"(?:[a-z]Error|Exception)\b(?:: \D{0,30}|\(|$)|terminate called|Fatal Python error|Killed"
    r"|Check failed|Segmentation fault|Aborted|failed \(exitcode: -?\d++|exits with return code"
)


def digest(chunks: Iterable[bytes]) -> list[LogLine]:
    """`chunks` are the log as UTF-8, cut anywhere."""
    rows = _rows(chunks)
    blocks: deque[list[bytes]] = deque([[]])
    errors, start = _Errors(), 0
    while block := list(islice(rows, _BLOCK_ROWS)):
        blocks.append(block)
        if len(blocks) > 3:
            errors.search(start, blocks.popleft(), blocks[0], blocks[1])
            start += len(blocks[0])
    kept = errors.rows() | dict(enumerate(chain(*islice(blocks, 1, None)), start))
    lines = all_lines(b"\n".join(_abridged(kept[number]) for number in sorted(kept)))
    # Times that only some lines have are a logger's, and say nothing of the other lines.
    is_dated = 10 * sum(not line.at for line in lines) <= len(lines)
    return lines if is_dated else [replace(line, at=None) for line in lines]


class _Errors:
    """The rows around the first error of each kind."""

    def __init__(self) -> None:
        self._kept: dict[tuple[str, bool], dict[int, bytes]] = {}
        self._kinds: dict[bytes, str | None] = {}

    def search(
        self, start: int, before: list[bytes], block: list[bytes], after: list[bytes]
    ) -> None:
        """`start` is the number of the block's first row."""
        is_training = _ends_in_training(block)
        if is_training:
            self._kept.clear()  # The program survived all that was found so far.
        around = [*before, *block, *after]
        for position, kind in self._kinds_in(block, last_first=is_training):
            # An error among steps may be survived too, so it keeps no later one from being kept.
            if (kind, is_training) not in self._kept:
                centre = len(before) + position
                first = max(0, centre - _ROWS_BEFORE)
                rows = enumerate(around[first : centre + _ROWS_AFTER], start - len(before) + first)
                self._kept[kind, is_training] = dict(rows)
                if len(self._kept) > _MAX_KINDS:
                    del self._kept[next(iter(self._kept))]

    def rows(self) -> dict[int, bytes]:
        return {number: row for rows in self._kept.values() for number, row in rows.items()}

    def _kinds_in(self, block: list[bytes], *, last_first: bool) -> Iterator[tuple[int, str]]:
        text = b"\n".join(block)
        signs = [sign for sign in _SIGNS if sign in text]
        if not signs:
            return
        if len(self._kinds) > _MAX_REMEMBERED:
            self._kinds.clear()
        shapes = list(enumerate(text.translate(None, _NUMERALS).split(b"\n")))
        # The last entry for a shape wins.
        positions = {shape: position for position, shape in shapes[:: 1 if last_first else -1]}
        tries = _MAX_TRIED
        for position in sorted(positions.values(), reverse=last_first):
            row, shape = block[position], shapes[position][1][:MAX_SEARCHED]
            if shape not in self._kinds and tries and any(sign in row for sign in signs):
                self._kinds[shape] = _kind_of(row)
                tries -= 1
            if kind := self._kinds.get(shape):
                yield position, kind


def _kind_of(row: bytes) -> str | None:
    """The row's class of error, or else the words in which it states one."""
    text = row.rstrip().rpartition(b"\r")[2][:MAX_SEARCHED].decode(errors="replace")
    if not TROUBLE().search(text):
        return None
    stated = _STATEMENT().search(text)
    name = classify([text])
    return f"{name} {bool(stated)}" if name else stated and stated[0]


def _ends_in_training(block: list[bytes]) -> bool:
    rows = block[-_LAST_ROWS:]
    if any(b'File "' in row for row in rows):
        return False  # A traceback's source lines may read like steps.
    steps = set()
    for row in reversed(rows):
        steps.add(step_words_in(row[-MAX_SEARCHED:].decode(errors="replace")))
        if len(steps - {None}) >= _STEPS:
            return True
    return False


def _rows(chunks: Iterable[bytes]) -> Iterator[bytes]:
    open_row = b""
    for chunk in chunks:
        # A file that was emptied while it was being written begins with a run of zeros.
        rows = (open_row + chunk.replace(b"\0", b"")).split(b"\n")
        if max(map(len, rows)) > 2 * _HALF_ROW:
            rows = list(map(_without_middle, rows))
        open_row = rows.pop()
        yield from rows
    if open_row:
        yield open_row


def _without_middle(row: bytes) -> bytes:
    """A row that was cut stays one byte too long, by which `_abridged` knows it."""
    return row if len(row) <= 2 * _HALF_ROW else row[: _HALF_ROW + 1] + row[-_HALF_ROW:]


def _abridged(row: bytes) -> bytes:
    """Marks where a row was cut, and drops the words next to the cut: each may be half a secret."""
    if len(row) <= 2 * _HALF_ROW:
        return row
    start, end = (mask(h.decode(errors="replace")) for h in (row[:_HALF_ROW], row[-_HALF_ROW:]))
    rest = re.search(r"\s.*", end[_UNSAFE:], re.DOTALL)
    return f"{start.rpartition(' ')[0]} …{rest[0] if rest else ''}".encode()
