"""`trainwarden explain --log`: reads a log from a file, and prints why its program failed."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import cast

import click

from controller.views.saved_log import LogView, view_of_log
from trainwarden.terminal import NoAnswerError, echo_json, heading, paragraph, safe, styled

_CHUNK_BYTES = 256 * 1024
_GZIP = b"\x1f\x8b"
_MAX_LINES, _MAX_WIDTH = 40, 500


def explain_log(name: str, exit_code: int | None, *, as_json: bool) -> None:
    """The name `-` is standard input."""
    try:
        with click.open_file(name, "rb") as file:
            view = view_of_log(_as_utf8(cast(io.RawIOBase, file)), exit_code)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise NoAnswerError(f"{name} is a gzip file that is cut off or damaged: {error}") from error
    except OSError as error:
        raise NoAnswerError(f"cannot read {name}: {error.strerror}") from error
    if as_json:
        echo_json(view)
    else:
        click.echo("\n".join(_lines(view)))


def _as_utf8(file: io.RawIOBase) -> Iterator[bytes]:
    """The file's text in pieces, unpacked."""
    buffered = io.BufferedReader(file)
    is_packed = buffered.peek().startswith(_GZIP)
    stream = gzip.GzipFile(fileobj=buffered) if is_packed else buffered
    first = stream.read(_CHUNK_BYTES).removeprefix(codecs.BOM_UTF8)
    chunks = chain([first], iter(partial(stream.read, _CHUNK_BYTES), b""))
    # PowerShell writes UTF-16.
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        yield from (text.encode() for text in codecs.iterdecode(chunks, "utf-16", "replace"))
    else:
        yield from chunks


def _lines(view: LogView) -> Iterator[str]:
    if view.error_class is None:
        yield styled("No error found", bold=True)
    else:
        rank = "" if view.rank is None else f" in rank {view.rank}"
        place = safe(f" at {view.location}") if view.location else ""
        yield f"{styled(view.error_class, 'red', bold=True)}{rank}{place}"
        yield from paragraph(view.error)
        if not view.certain:
            yield from paragraph("This is likely only the effect of another rank's failure.")
    yield from heading("Next")
    yield from paragraph(view.advice)
    if view.retry_helps:
        yield from paragraph("A retry may help.")
    if lines := view.excerpt.splitlines():
        yield from heading("Last lines" if view.error_class is None else "Log of the error")
        if (more := len(lines) - _MAX_LINES) > 0:
            yield f"  ({more} more lines above, which -o json has)"
        for line in lines[-_MAX_LINES:]:
            yield f"  | {safe(line[:_MAX_WIDTH])}{'...' * (len(line) > _MAX_WIDTH)}".rstrip()
