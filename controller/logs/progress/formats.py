"""Finds what a program's own output says of its training: counts, losses and checkpoints.

It knows formats, and leaves to `counters.py` which of the counts are the job's steps. Its work is
bounded by the number of lines that it is given, whatever they hold.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice, pairwise

from msgspec import Struct
from msgspec.structs import replace

from controller.api.times import after
from controller.logs.lines import MAX_SEARCHED, PART_BYTES, RawLine, lazy_regex
from controller.logs.steps import counts_in
from controller.masking import without_escape_codes

# Of each line, about this many redraws are parsed at the least.
_LEAST_REDRAWS = 6
# tqdm moves the cursor up after it has drawn a bar below another.
_CURSOR_UP = "\x1b[A"

_NUMBER = r"(?:\d{1,3}(?:,\d{3}){1,2}|\d{1,9})(?!\.?\d)"
_TQDM = lazy_regex(
    r"(?<![\d.])(?P<number>\d{1,9}+)(?:/(?P<total>\d{1,9}+|\?)|[a-z]{2,7}+) "
    r"\[(?P<elapsed>[\d:]{5,10}+)(?:<[\d:?]{1,10}+)?, +(?P<rate>\d{1,9}+\.\d\d|\?) ?"
    r"(?P<unit>\w{1,20}+/\w{1,20}+)(?P<postfix>[^\[\]]{0,600}+)\]"
)
_STEP_UNIT = lazy_regex(r"(?i)(?:s/)?(?:it|iter|step|batch|update)(?:e?s)?(?:/s)?")
_BAR_START = lazy_regex(r"\d{1,3}%|\|")
# As torchrun and mpirun put before a rank's lines.
_RANK_PREFIX = lazy_regex(r"\[[\w.,-]{0,60}\d\](?:<\w{1,9}>)?:?|^\d{1,6}: ")
# `tqdm.write` blanks the bar, prints its line, and draws the bar again.
_REDRAWN_BAR = lazy_regex(r"\r {8,999}+\r\r[ \d]{3}%\|[^|\r]{0,300}+\| (\d{1,9}+)/(\d{1,9}+) ")
_RICH = lazy_regex(
    r"Epoch (?P<epoch>\d{1,6}+)(?:/(?P<last>-?\d{1,6}+))? [ ━╸╺]{1,300}+"
    r"(?P<number>\d{1,9}+)/(?P<total>\d{1,9}+|--) [\d:]{7,10}+ •"
)
_KERAS = lazy_regex(
    r"(?<![\d.])(?P<number>\d{1,9}+)/(?P<total>\d{1,9}+|Unknown) (?:━|\[[=>.]{10}|- \d{1,9}+s )"
    r"(?:.{0,80}? (?P<time>\d{1,9}+)(?P<unit>s|ms|us)/step)?"
)
_SECONDS_IN = {"s": 1, "ms": 1e-3, "us": 1e-6}
_FRACTION = lazy_regex(rf"({_NUMBER})(?: {{0,9}}(?:/|of) {{0,12}}({_NUMBER}))?")
_EPOCH = lazy_regex(
    r"(?i)(?<![a-z_])epoch[ :=\[]{1,5}+(\d{1,6}+)(?!\.\d)(?: {0,3}(?:/|of) {0,3}(\d{1,6}+))?"
)
_LOSS = lazy_regex(
    r"(?i)(?<![a-z])(?P<before>[a-z]{1,20}+[_/ -])?loss(?P<after>[_/][a-z]{1,12}+)?['\"]?"
    r"(?P<sign> {0,3}[:=] {0,12}| {1,12})['\"]?(?:tensor\()?"
    r"(?P<value>[-+]?(?:\d{1,40}+(?:\.\d{1,40}+)?(?:e[-+]?\d{1,3})?|nan|inf))(?![\w%]|\.\d)"
)
_NOT_TRAINING = lazy_regex(
    r"(?i)(?<![a-z])(?:eval[a-z]*+|val|valid[a-z]*+|test(?:ing)?|predict[a-z]*+|sanity|best"
    r"|(?:down|up)?load[a-z]*+|sav(?:e|ed|ing)|resum[a-z]++|restor[a-z]++|checkpoint"
    r"|starts|continuing|warm-?up|every|per|max|error|fail[a-z]*+)(?![a-z]|[.-]\w)"
)
_TRAINING = lazy_regex(
    r"(?i)(?<![a-z])(?:(?:pre)?train|fine.?tun|(?:epoch|step|iter(?:ation)?)s?\b)"
)
_DIGITS = lazy_regex(r"[\d .,]+")
# By default transformers leaves NaN out of the mean that it logs, which then reads as 0.
_HIDDEN_NAN = lazy_regex(r"'loss': '?0(?:\.0)?'?, 'grad_norm': '?nan")

_ABOUT_CHECKPOINTS = lazy_regex(r"(?i)sav|load|resum|restor|continu|starts at|steps")
_PATH = r"(?P<path>\S{1,1000}+)"
_SAVED = lazy_regex(
    r"(?i)(?:(?P<done>saved|finished saving)|saving) (?:an? |the )?"
    r"(?:(?:model )?checkpoint|model(?= to)|current state)"
    rf"(?: (?:from|at|for) (?:iteration|step) +(?P<step>{_NUMBER}))?(?: (?:to|at) {_PATH})?"
)
_STEP_IN_PATH = lazy_regex(r"(?:checkpoint-|step[-_]?|iter_)(\d{1,9}+)(?:\.\w{1,12})?/?$")
_LOADED = lazy_regex(
    r"(?i)(?:(?:load(?:ed|ing)|restoring) (?:the )?(?:checkpoint|model|states) from"
    rf"|resum(?:ed|ing) from checkpoint:?)(?: the checkpoint path at)? {_PATH}"
)
_RESUMED = lazy_regex(
    r"(?i)(?:(?:resum(?:ed|ing)|continuing training)\b.{0,80}?(?:step|iteration)"
    r"|loaded checkpoint from .{1,300}? at iteration|(?P<next>training starts at step))"
    rf" +(?P<step>{_NUMBER})"
)
_TOTAL = lazy_regex(rf"(?:Total optimization steps =|, total steps) ({_NUMBER})")


class Count(Struct, frozen=True, gc=False):
    """A line, or one redraw of a bar, that may count steps."""

    at: datetime
    # The position of its line among those that were scanned.
    line: int
    # The same for all counts of one loop. It is only ever compared.
    counter: str
    number: int
    total: int | None = None
    loss: float | None = None
    # True if its name or its loss shows that it is about training.
    is_training: bool = False
    epoch: int | None = None
    epochs: int | None = None
    # The number that its framework gives to the first epoch.
    first_epoch: int = 1
    # True if its format usually counts within one epoch.
    is_of_epoch: bool = False
    # Only for a bar that shows them: the seconds since it began, and its steps per second.
    elapsed: float | None = None
    rate: float | None = None
    # True if it is drawn only when training ends, and so says nothing of how that began.
    is_summary: bool = False
    # True if it is about training only if it has an epoch.
    needs_epoch: bool = False


class Loss(Struct, frozen=True, gc=False):
    """A loss on a line that has no count."""

    at: datetime
    line: int
    value: float
    # True if it comes from transformers, which logs one every so many steps.
    is_regular: bool = False
    # True if it shares its line and its timestamp with a bar that was written earlier.
    is_after_bar: bool = False


class CheckpointLine(Struct, frozen=True, gc=False):
    at: datetime
    line: int
    step: int | None
    # Not masked.
    path: str
    is_done: bool = True


@dataclass(slots=True)
class Marks:
    """Each list is in the order of the log."""

    counts: list[Count] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    saves: list[CheckpointLine] = field(default_factory=list)
    resumes: list[CheckpointLine] = field(default_factory=list)
    total: int | None = None
    # By the total of an unnamed bar, its count each time that a line was printed above it.
    printed_at: dict[int, list[int]] = field(default_factory=dict)
    # The mean of all steps, which transformers prints when training is over.
    mean_loss: Loss | None = None

    @property
    def all_losses(self) -> list[Loss]:
        """Those on lines of their own or, without any, those beside a count of any counter."""
        return self.losses or [
            Loss(e.at, e.line, e.loss) for e in self.counts if e.loss is not None
        ]


def scan(lines: Sequence[RawLine], redraws: int) -> Marks:
    """`lines` are the program's own. About `redraws` of their bars' redraws are parsed in all."""
    scanner = _Scanner()
    most = max(redraws // max(sum(line.is_bar for line in lines), 1), _LEAST_REDRAWS)
    for number, line in enumerate(lines):
        scanner.take(line, number, most)
    # Keras draws the same bar for `evaluate` and `predict`, but without an epoch's heading.
    marks = scanner.marks
    marks.counts = [e for e in marks.counts if e.epoch is not None or not e.needs_epoch]
    return marks


@dataclass(slots=True)
class _Heading:
    """A line such as "Epoch 2/10", which tells the epoch of the next bar."""

    at: datetime
    epoch: int
    epochs: int | None
    latest: Count | None = None


class _Scanner:
    def __init__(self) -> None:
        self.marks = Marks()
        self._heading: _Heading | None = None

    def take(self, line: RawLine, number: int, most_redraws: int) -> None:
        pieces, first_part = _pieces_of(line.text, most_redraws)
        counts, stamped = list[Count](), 0
        for position, piece in enumerate(pieces):
            is_cut = len(piece) > MAX_SEARCHED or (line.is_cut and position == len(pieces) - 1)
            counts += self._counts_in(piece[:MAX_SEARCHED], line.at, number, is_cut, position > 0)
            stamped = len(counts) if position < first_part else stamped
        self.marks.counts += map(self._under_heading, _dated(counts, max(stamped - 1, 0)))
        if line.is_bar:
            for step, total in _REDRAWN_BAR().findall(line.text[-2 * PART_BYTES :]):
                self.marks.printed_at.setdefault(int(total), []).append(int(step))

    def _counts_in(
        self, piece: str, at: datetime, line: int, is_cut: bool, follows_bar: bool
    ) -> Iterator[Count]:
        text = without_escape_codes(piece)
        if bar := _TQDM().search(text):
            if count := self._of_tqdm(bar, at, line, is_nested=_CURSOR_UP in piece):
                yield count
            text = text[bar.end() :]
        if is_cut or not text.strip():
            return
        if count := _of_rich(text, at, line) or _of_keras(text, at, line):
            yield count
        elif text.rstrip().endswith("}") and ("{'loss': " in text or "'train_runtime': " in text):
            self._take_metrics(text, Loss(at, line, 0, is_regular=True, is_after_bar=follows_bar))
        elif count := _of_line(text, at, line):
            yield count
        else:
            self._take_other(text, at, line)

    def _of_tqdm(
        self, bar: re.Match[str], at: datetime, line: int, *, is_nested: bool
    ) -> Count | None:
        before = bar.string[: bar.start()]
        start = _BAR_START().search(before)
        name = before[: start.start()] if start else before
        # Without either, a bar that has a total has lost its start, perhaps within its count.
        is_whole = start is not None or bar["total"] is None
        if not is_whole or _is_about_other_work(name):
            return None
        name = _RANK_PREFIX().sub("", name).strip(" :")
        number, total, loss = int(bar["number"]), _integer(bar["total"]), _loss_in(bar["postfix"])
        if name.lower() in ("epoch", "epochs") or "epoch" in bar["unit"]:
            if not (self._heading and self._heading.epoch == number + 1):
                self._heading = _Heading(after(at, -_seconds(bar["elapsed"])), number + 1, total)
            self.marks.losses += [] if loss is None else [Loss(at, line, loss)]
            return None
        loss = _loss_in(name) if loss is None else loss
        is_training = loss is not None or bool(_TRAINING().search(name))
        if not (_STEP_UNIT().fullmatch(bar["unit"]) and (is_training or not (name or is_nested))):
            return None
        epoch, rate = _EPOCH().search(name), 0 if bar["rate"] == "?" else float(bar["rate"])
        # A bar that shows its loss in its name has none until the first step is done.
        word = "" if "loss" in name.lower() and not epoch else _DIGITS().sub("", name)[:5]
        return Count(
            *(at, line, f"bar {word}/{total}", number, total, loss, is_training),
            epoch=int(epoch[1]) if epoch else None,
            epochs=_integer(epoch[2]) if epoch else None,
            # Only Lightning shows its logger's version.
            first_epoch=0 if "v_num=" in bar["postfix"] else 1,
            is_of_epoch=epoch is not None,
            elapsed=_seconds(bar["elapsed"]),
            rate=(1 / rate if bar["unit"].startswith("s/") else rate) if rate else None,
        )

    def _take_metrics(self, text: str, blank: Loss) -> None:
        if (value := float("nan") if _HIDDEN_NAN().search(text) else _loss_in(text)) is None:
            return
        if "'train_runtime': " in text:
            self.marks.mean_loss = replace(blank, value=value)
        else:
            self.marks.losses.append(replace(blank, value=value))

    def _take_other(self, text: str, at: datetime, line: int) -> None:
        marks, epoch = self.marks, _EPOCH().search(text)
        if (loss := _loss_in(text, is_strict=not epoch)) is not None:
            marks.losses += [] if _is_about_other_work(text) else [Loss(at, line, loss)]
        elif epoch and not text[epoch.end() :].strip(" :]-=*.") and not _is_about_other_work(text):
            self._heading = _Heading(at, int(epoch[1]), _integer(epoch[2]))
        if not _ABOUT_CHECKPOINTS().search(text):
            return
        if saved := _SAVED().search(text):
            path = (saved["path"] or "").rstrip(".")
            named = _STEP_IN_PATH().search(path)
            step = _integer(saved["step"] or (named and named[1]))
            marks.saves.append(CheckpointLine(at, line, step, path, bool(saved["done"])))
        if loaded := _LOADED().search(text):
            marks.resumes.append(CheckpointLine(at, line, None, loaded["path"].rstrip(".")))
        if resumed := _RESUMED().search(text):
            step = max((_integer(resumed["step"]) or 0) - bool(resumed["next"]), 0)
            marks.resumes.append(CheckpointLine(at, line, step, ""))
        if total := _TOTAL().search(text):
            marks.total = _integer(total[1])

    def _under_heading(self, count: Count) -> Count:
        """A heading holds for the first loop that begins after it, until that begins again."""
        heading = self._heading
        if heading is None or count.epoch is not None:
            return count
        if latest := heading.latest:
            if count.counter != latest.counter or count.number < latest.number:
                return count
        elif after(count.at, 2 - (count.elapsed or 0)) < heading.at:
            return count
        heading.latest = count
        is_of_epoch = count.is_of_epoch or count.elapsed is not None
        return replace(count, epoch=heading.epoch, epochs=heading.epochs, is_of_epoch=is_of_epoch)


def _pieces_of(text: str, most: int) -> tuple[list[str], int]:
    """At most `most` of a line's redraws, and how many of those are in the line's first part."""
    if "\r" not in text:
        return [text], 1
    pieces = text.rstrip("\r").split("\r")
    first_part = text[:PART_BYTES].encode(errors="replace")[:PART_BYTES].count(b"\r") + 1
    if len(pieces) <= most:
        return pieces, first_part
    edge = most // 3
    middle = range(edge, len(pieces) - edge, len(pieces) // edge)
    stamped = range(first_part - 2, min(first_part, len(pieces)))
    kept = sorted({*range(edge + 1), *middle, *stamped, *range(len(pieces))[-edge:]} - {-1})
    return [pieces[index] for index in kept], sum(index < first_part for index in kept)


def _dated(counts: list[Count], stamped: int) -> list[Count]:
    """A line has the time of one redraw, `counts[stamped]`. A bar's own clock dates the rest."""
    if len(counts) < 2:
        return counts
    offsets = [0.0]
    for earlier, later in pairwise(counts):
        before, now = earlier.elapsed or 0, later.elapsed or 0
        is_same_bar = earlier.counter == later.counter and later.number >= earlier.number
        offsets.append(offsets[-1] + (max(now - before, 0) if is_same_bar else now))
    dated = zip(counts, offsets, strict=True)
    return [replace(each, at=after(each.at, offset - offsets[stamped])) for each, offset in dated]


def _of_rich(text: str, at: datetime, line: int) -> Count | None:
    """Lightning's bar if `rich` is installed. Outside a terminal it is drawn only at the end."""
    if "•" not in text or not (bar := _RICH().search(text)):
        return None
    last = int(bar["last"] or -1)
    return Count(
        *(at, line, "rich", int(bar["number"]), _integer(bar["total"]), _loss_in(text), True),
        epoch=int(bar["epoch"]),
        epochs=last + 1 if last >= 0 else None,
        first_epoch=0,
        is_of_epoch=True,
        is_summary=True,
    )


def _of_keras(text: str, at: datetime, line: int) -> Count | None:
    if not (bar := _KERAS().search(text)):
        return None
    number, total = int(bar["number"]), _integer(bar["total"])
    step_seconds = int(bar["time"]) * _SECONDS_IN[bar["unit"]] if bar["time"] else 0
    return Count(
        *(at, line, f"keras/{total}", number, total, _loss_in(text), True),
        is_of_epoch=True,
        needs_epoch=True,
        elapsed=number * step_seconds,
        rate=1 / step_seconds if step_seconds else None,
    )


def _of_line(text: str, at: datetime, line: int) -> Count | None:
    """As in "step 10/500 loss 0.3", which also covers Megatron, torchtitan and DeepSpeed."""
    matches = islice(counts_in(text), 4)
    for match in sorted(matches, key=lambda each: each[0].lower().startswith("batch")):
        digits_at = match.start(match.lastindex or 0)
        fraction, before = _FRACTION().match(text, digits_at), text[: match.start()]
        # "time/step: 2" is no count, but "train/step: 2" is.
        is_ratio = before.endswith("/") and not before.endswith("train/")
        is_epoch = match[0].startswith("[") and before.lower().rstrip(": ").endswith("epoch")
        if fraction is None or is_ratio or is_epoch or _NOT_TRAINING().search(before[-40:]):
            continue
        loss, total, epoch = _loss_in(text), _integer(fraction[2]), _EPOCH().search(text)
        if loss is None and _is_about_other_work(text):
            return None
        word = match[0].lower()
        # Without a loss, only lines that differ in nothing but their numbers are of one loop.
        shape = _DIGITS().sub("", text[match.start() :])[:60] if loss is None else word[:1]
        counts_batches = word.startswith("batch") or "[" in word or bool(epoch and epoch[2])
        return Count(
            *(at, line, f"line {shape}/{total}", _integer(fraction[1]) or 0, total, loss),
            is_training=loss is not None,
            epoch=int(epoch[1]) if epoch else None,
            epochs=_integer(epoch[2]) if epoch else None,
            is_of_epoch=bool(epoch and total and counts_batches),
        )
    return None


def _loss_in(text: str, *, is_strict: bool = False) -> float | None:
    """The training loss. `is_strict` is for a line that might as well be code or a setting."""
    if "loss" not in text.lower():
        return None
    others = []
    for match in islice(_LOSS().finditer(text), 20):
        before, after_ = (match["before"] or "").lower(), (match["after"] or "_").lower()[1:]
        if _NOT_TRAINING().search(f"{before} {after_}") or after_ in ("scale", "weight"):
            continue
        is_plain = before[:-1] in ("", "train", "training", "lm", "total") or before[-1] == " "
        if is_plain and not (is_strict and (":" not in match["sign"] or after_)):
            return float(match["value"])
        others.append(float(match["value"]))
    return others[0] if others and not is_strict else None


def _is_about_other_work(text: str) -> bool:
    """True if the line, up to its first loss, speaks of an evaluation, a checkpoint or an error."""
    return bool(_NOT_TRAINING().search(text.lower().partition("loss")[0]))


def _integer(text: str | None) -> int | None:
    digits = (text or "").replace(",", "")
    return int(digits) if digits.isdecimal() else None


def _seconds(clock: str) -> float:
    parts = reversed(clock.split(":")[-3:])
    return sum(int(part or 0) * 60.0**power for power, part in enumerate(parts))
