"""Structured logs on the standard library: a fixed message, and fields for all that varies.

    log.info("Created pod", extra={"pod": name})

`logging` reserves some keys of `extra`, among them `name`, `message`, `args` and `module`.
Whatever a value holds, it can neither start a record of its own nor steer a terminal.
"""

import contextlib
import json
import logging
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from types import MappingProxyType
from typing import Literal

Format = Literal["text", "json"]

_context: ContextVar[Mapping[str, object]] = ContextVar("log_fields", default=MappingProxyType({}))
_STANDARD_ATTRIBUTES = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}
_NEEDS_NO_QUOTES = re.compile(r"[\w./:@+,-]+", re.ASCII)
# These warn of failures that we report ourselves.
_QUIET_LIBRARIES = ("urllib3", "asyncio", "tornado")


def configure(format: Format = "text", level: int | str = logging.INFO) -> None:
    """Send all logs, warnings and uncaught exceptions of threads to stderr."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter({"text": TextFormatter, "json": JsonFormatter}[format]())
    level = level.upper() if isinstance(level, str) else level
    logging.basicConfig(level=level, handlers=[handler], force=True)
    for library in _QUIET_LIBRARIES:
        logging.getLogger(library).setLevel(logging.ERROR)
    logging.captureWarnings(True)
    threading.excepthook = _log_uncaught


@contextlib.contextmanager
def fields(**values: object) -> Iterator[None]:
    """Add fields to every record that this thread logs within the block.

    To carry them to another thread, run its work with `contextvars.copy_context().run`.
    """
    token = _context.set({**_context.get(), **values})
    try:
        yield
    finally:
        _context.reset(token)


class TextFormatter(logging.Formatter):
    """`<time> <LEVEL> <message> key=value ...`, then any trace, indented."""

    def format(self, record: logging.LogRecord) -> str:
        pairs = "".join(f" {key}={_quoted(value)}" for key, value in _fields_of(record).items())
        lines = [f"{_time_of(record)} {record.levelname:<7} {record.getMessage()}{pairs}"]
        lines += [f"    | {line}" for line in _trace_of(record, self).splitlines()]
        return "\n".join(map(escaped, lines))


class JsonFormatter(logging.Formatter):
    """One ASCII object per line: `time`, `level`, `logger`, `msg`, the fields, and any `trace`."""

    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, object] = {
            "time": _time_of(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "msg": record.getMessage(),
        }
        if trace := _trace_of(record, self):
            entry["trace"] = trace
        for key, value in _fields_of(record).items():
            entry[f"field.{key}" if key in entry else key] = value
        try:
            return json.dumps(entry, default=str, allow_nan=False)
        except (TypeError, ValueError):  # NaN, a cycle, or a key that JSON cannot have.
            return json.dumps({key: str(value) for key, value in entry.items()})


def _fields_of(record: logging.LogRecord) -> dict[str, object]:
    extra = {key: value for key, value in vars(record).items() if key not in _STANDARD_ATTRIBUTES}
    return {**_context.get(), **extra}


def _time_of(record: logging.LogRecord) -> str:
    moment = datetime.fromtimestamp(record.created, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _trace_of(record: logging.LogRecord, formatter: logging.Formatter) -> str:
    exception = formatter.formatException(record.exc_info) if record.exc_info else ""
    return "\n".join(filter(None, (exception, record.stack_info)))


def _quoted(value: object) -> str:
    text = str(value)
    return text if _NEEDS_NO_QUOTES.fullmatch(text) else json.dumps(text, ensure_ascii=False)


def escaped(line: str) -> str:
    """With whatever could end the line or steer a terminal spelt out, as in `\\x1b`."""
    if line.isprintable():
        return line
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def _log_uncaught(failure: threading.ExceptHookArgs) -> None:
    if failure.exc_type is not SystemExit:
        logging.getLogger(__name__).error(
            "Thread died of an uncaught exception",
            exc_info=failure.exc_value,
            extra={"thread_name": failure.thread.name if failure.thread else "unknown"},
        )
