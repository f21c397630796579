"""Learns from a log what its launchers and loggers put before each line.

Prefixes nest, so they are taken off one layer at a time. A layer is known by its shape, which is
its text with any numbers in the places of its own. It is found in one of two ways: it looks like a
label or a time and begins several lines, or it stands before text that begins a line wherever it
is printed, such as a traceback's frame. Only the tags that give a rank are known beforehand.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from controller.logs.lines import MAX_SEARCHED, LogLine, is_from_library, lazy_regex

_MAX_LAYERS, _MAX_SHAPES, _MAX_LENGTH = 6, 32, 300

# mpirun's --tag-output, and PyTorch's own tag.
_RANK_TAG = lazy_regex(
    r"\[[^\],]{1,100}+,(\d{1,7})\]<std(?:out|err)>:(?: (?=\S|  \S|    +\S))?"
    r"|\[rank(\d{1,7})\]: ?"
)
# A rank's number in any other label, as in "[rank=3]". A local rank counts only within its node.
_NAMED_RANK = lazy_regex(r"(?i)(?<![a-z_])(?<!local.)rank[ =:_]?(\d{1,7})\b")
_ENDS_WITH_TAG = lazy_regex(r"\[rank\d{1,7}\]:$")

_TIME = r"\d\d?:\d\d:\d\d(?:[.,]\d{1,9})?"
_DATE = r"\d{2,4}[-/]\d\d[-/]\d{2,4}[ T_-]|(?:[A-Z][a-z]{2} ){1,2} ?\d\d? "
_LABEL = lazy_regex(
    rf"(?P<time>\[?(?:{_DATE})?{_TIME}(?:Z| ?[+-]\d\d:?\d\d| UTC)?\]?:?(?= |$|(?<=\])))"
    # A label names one of several senders, so it has a number or a path in it.
    r"|\[(?=[^\]]{0,200}[\d/])[^\[\]]{1,200}+\](?:<\w{1,10}+>)?:?"
    r"|\((?=[^)]{0,200}\d)[A-Za-z_][^()]{1,200}+\)"
    r"| {0,5}+\d{1,7}+:(?= |$)"
    r"|(?=[\w.@-]{0,253}\d)[\w.@-]{1,253}+:(?= |$)"
    r"|[\w.-]{1,100}+ ++\|(?= |$)"
)
# These look like labels, but are part of what the line says.
_HAS_MEANING = lazy_regex(
    r"(?i:(?<![a-z])(?:info|debug|warn|warning|error|errno|fatal|critical)(?![a-z])"
    r"|(?<![a-z])(?:step|epoch|iter|iteration|loss)(?![a-z]))|^[\w.]{0,200}[A-Z][a-z]\w*+:$"
)
# Each of these begins a line, and is never the first line of what a program prints at once. So
# what stands before it was put before every line, and is not a logger's heading for one message.
_LINE_START = lazy_regex(
    r'File "[^"]{1,500}+", line \d|what\(\):  ?\S|frame #\d|Last error:$|exitcode +: -?\d'
    r"|During handling of the above exception|The above exception was the direct cause"
    r"|│ [^\s:]{1,500}+:\d{1,9} in |(?<!-)-{74}$|\*\*\* Check failure stack trace"
)
# Where ranks write at once, one's line may be glued to the end of another's.
_IS_OUTPUT = lazy_regex(r'^ ++\D|Traceback|[a-z](?:Error|Exception)\b|File "|^\W*+$')
_PIECE = lazy_regex(r"(\d++\b)|((?=\w*?\d)\w++)|( ++)|\w++|.")
# The parts of a label that change from one line of a sender to the next.
_MOMENT = lazy_regex(rf"{_TIME}|(?<![\d.])\d++\.\d++(?![\d.])")

# Each shape's lines: where each is in the log, and the length of its label.
_Layer = Iterable[list[tuple[int, int]]]


def with_prefixes(lines: Sequence[LogLine]) -> list[LogLine]:
    """The same lines, each with its prefix, source and rank told apart from its text."""
    log = _Log(lines)
    log.take_off([[(index, 0) for index in range(len(lines))]])  # A pasted log may be indented.
    for _ in range(_MAX_LAYERS):
        has_tags = log.take_off_tags()
        if not (
            log.take_off(_recurring(log.rests)) or has_tags or log.take_off(_before(log.rests))
        ):
            break
    return log.lines()


class _Log:
    """A log from whose lines the prefixes are being taken."""

    def __init__(self, lines: Sequence[LogLine]) -> None:
        self._lines = lines
        self.rests = [line.full_text for line in lines]
        self._labels = [""] * len(lines)
        self._tags = [""] * len(lines)
        self._ranks: list[int | None] = [None] * len(lines)

    def take_off_tags(self) -> bool:
        tags = [(i, tag) for i, tag in enumerate(map(_RANK_TAG().match, self.rests)) if tag]
        for index, tag in tags:
            self.rests[index] = self.rests[index][tag.end() :]
            self._ranks[index] = int(tag[1] or tag[2])
            (self._labels if tag[1] else self._tags)[index] += tag[0].rstrip()
        return bool(tags)

    def take_off(self, layer: _Layer) -> bool:
        """False if the layer has no shapes."""
        shapes = list(layer)
        for found in shapes:
            rests = [self.rests[index][length:] for index, length in found]
            # Only the spaces that all these lines have are the label's. The rest are indentation.
            gap = min((len(rest) - len(rest.lstrip()) for rest in rests if rest), default=0)
            senders = [_sender(self.rests[index][:length]) for index, length in found]
            # A label that is new on most lines counts the lines, and tells no senders apart.
            is_counter = len(set(senders)) > max(2, 0.6 * len(found))
            for (index, _), rest, sender in zip(found, rests, senders, strict=True):
                self.rests[index] = rest[gap:]
                self._labels[index] += "" if is_counter else sender
                if named := _NAMED_RANK().search(sender):
                    self._ranks[index] = int(named[1])
        return bool(shapes)

    def lines(self) -> list[LogLine]:
        return [
            LogLine(
                line.number,
                line.at,
                line.full_text,
                rest[:MAX_SEARCHED],
                prefix=line.full_text[: len(line.full_text) - len(rest)],
                label=label,
                tag=tag,
                rank=rank,
            )
            for line, rest, label, tag, rank in zip(
                self._lines, self.rests, self._labels, self._tags, self._ranks, strict=True
            )
        ]


def _recurring(rests: Sequence[str]) -> _Layer:
    """The labels and times whose shape comes before some text on several lines."""
    by_shape = defaultdict(list)
    for index, label in enumerate(map(_LABEL().match, rests)):
        if label and (label["time"] or _is_only_a_label(label[0], rests[index])):
            by_shape[_shape(label[0])].append((index, label.end()))
    return [
        found
        for found in by_shape.values()
        if sum(len(rests[index]) > length for index, length in found) > 1
    ]


def _is_only_a_label(label: str, text: str) -> bool:
    as_line = LogLine(0, None, text, text[: len(label) + 1])
    return not (_HAS_MEANING().search(label) or is_from_library(as_line) or _RANK_TAG().match(text))


def _before(rests: Sequence[str]) -> _Layer:
    """Whatever stands before the start of a line, if its shape begins other lines too."""
    labels: Counter[str] = Counter()
    for rest in rests:
        start = _LINE_START().search(rest, 0, _MAX_LENGTH + MAX_SEARCHED)
        if start and start.start() <= _MAX_LENGTH:
            label = _ENDS_WITH_TAG().sub("", rest[: start.start()].rstrip())
            labels[label.removesuffix(" >").rstrip()] += 1  # loguru marks one frame with an arrow.
    shapes = {_shape(label): None for label, _ in labels.most_common() if _may_be_label(label)}
    # The longest shape comes first, since a shorter one may be its beginning.
    ordered = sorted(list(shapes)[:_MAX_SHAPES], key=len, reverse=True)
    if not ordered:
        return []
    pattern = re.compile("|".join(rf"({shape})(?!(?<=\w)\w)" for shape in ordered), re.ASCII)
    by_shape = defaultdict(list)
    for index, label_found in enumerate(map(pattern.match, rests)):
        if label_found:
            by_shape[label_found.lastindex].append((index, label_found.end()))
    return [found for found in by_shape.values() if len(found) > 1]


def _may_be_label(label: str) -> bool:
    return not _IS_OUTPUT().search(label)


def _shape(label: str) -> str:
    """A regular expression for the label with any numbers, padded to any width."""

    def shape_of(piece: re.Match[str]) -> str:
        of_kinds = {1: r"\d++", 2: r"(?=\w*?\d)\w++", 3: " ++"}
        return of_kinds[piece.lastindex] if piece.lastindex else re.escape(piece[0])

    label = label.lstrip()
    return (" *+" if label[:1].isdigit() else "") + _PIECE().sub(shape_of, label)


def _sender(label: str) -> str:
    """Empty for a time, since the lines after a logger's first have none and are still its own."""
    found = _LABEL().fullmatch(label)
    return "" if found and found["time"] else _MOMENT().sub("", label).strip()
