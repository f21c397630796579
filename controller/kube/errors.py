"""What talking to the API server can raise, and the warnings that it sends with a success.

No message holds a credential.
"""

import re
import threading
import time
from collections.abc import Callable
from http.client import responses
from typing import Self

import msgspec

from controller.masking import mask

# A proxy's error page can be any size; its start is enough to recognise it.
_MAX_FOREIGN_BODY = 512
# Every pod of every job can draw the same warning, and a webhook can word each one differently.
# These bound both the output and our memory of it.
PERIOD_SECONDS = 600.0
MAX_PER_PERIOD = 100
MAX_LENGTH = 1024
OVERFLOW = "the API server sent more warnings than are shown"

# A code, an agent and a quoted text (RFC 7234). A proxy may join several with commas.
_WARNING = re.compile(r'(?:^|,)\s*(?P<code>\d{3}) [^\s,]+ "(?P<text>(?:[^"\\]|\\.)*)"')
_ESCAPE = re.compile(r"\\(.)")
# The other codes are about HTTP caches.
_KUBERNETES_CODE = "299"


class KubeError(Exception):
    """Base of every failure to get an answer from the API server, and of every refusal."""


class TransportError(KubeError):
    """No complete reply: refused, reset, TLS, or a time-out. A write may still have happened."""


class CredentialsError(KubeError):
    """The kubeconfig, token file or exec plugin gave nothing usable. The message is one line."""


class StatusCause(msgspec.Struct, frozen=True):
    """One of the faults behind a refusal, such as one invalid field."""

    reason: str = ""
    field: str = ""
    message: str = ""


class StatusDetails(msgspec.Struct, frozen=True, rename="camel"):
    """What a refusal was about. The API server fills in as much as it pleases."""

    kind: str = ""
    name: str = ""
    causes: tuple[StatusCause, ...] = ()
    retry_after_seconds: int | None = None


class _Status(msgspec.Struct):
    kind: str
    reason: str = ""
    message: str = ""
    details: StatusDetails | None = None


class ApiError(KubeError):
    """The server answered, and the answer was not a success.

    `reason` is the Status reason, such as `AlreadyExists`, and is empty if the server gave none.
    `retry_after` is the pause in seconds that the server asked for, if it did.

    `is_status` is False if the body was not a Status, as with a proxy's error page. The code and
    message then say nothing about the object, because the request may not have reached the API
    server. The API server itself answers without a Status for a path that it does not serve.
    """

    def __init__(
        self,
        code: int,
        reason: str = "",
        message: str = "",
        details: StatusDetails | None = None,
        retry_after: float | None = None,
        *,
        is_status: bool = True,
    ) -> None:
        # A refusal may quote a job's command or its variables.
        message = mask(message)
        super().__init__(code, reason, message)
        self.code = code
        self.reason = reason
        self.message = message
        self.details = details or StatusDetails()
        self.retry_after = retry_after
        self.is_status = is_status

    @property
    def is_not_found(self) -> bool:
        """True if the API server itself said that the object does not exist."""
        return self.is_status and self.code == 404

    @classmethod
    def from_response(cls, code: int, body: bytes, retry_after: str | None = None) -> Self:
        """Parse a reply's body, which need not be a Status or even JSON, and its Retry-After."""
        parsed = _parse_status(body)
        status = parsed or _Status("Status", message=_excerpt(body))
        pause = status.details.retry_after_seconds if status.details else None
        if retry_after and retry_after.isdecimal() and len(retry_after) < 10:
            pause = int(retry_after)
        return cls(
            code, status.reason, status.message, status.details, pause, is_status=parsed is not None
        )

    def __str__(self) -> str:
        summary = f"{self.code} {self.reason or responses.get(self.code, '')}".rstrip()
        return f"{summary}: {self.message}" if self.message else summary


def _parse_status(body: bytes) -> _Status | None:
    try:
        status = msgspec.json.decode(body, type=_Status)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return status if status.kind == "Status" else None


def _excerpt(body: bytes) -> str:
    return " ".join(body[:_MAX_FOREIGN_BODY].decode(errors="replace").split())


class ServerWarnings:
    """Calls `show` at most once per period for each text, which it must escape. Thread-safe."""

    def __init__(
        self, show: Callable[[str], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._show = show
        self._clock = clock
        self._lock = threading.Lock()
        self._shown: set[str] = set()
        self._period_ends = clock() + PERIOD_SECONDS

    def report(self, header: bytes) -> None:
        """Show what is new in the value of one header. Anything malformed is ignored."""
        for warning in _WARNING.finditer(header.decode(errors="replace")):
            if warning["code"] == _KUBERNETES_CODE and warning["text"]:
                self._show_once(_shortened(_ESCAPE.sub(r"\1", warning["text"])))

    def _show_once(self, text: str) -> None:
        with self._lock:
            if (now := self._clock()) >= self._period_ends:
                self._shown, self._period_ends = set(), now + PERIOD_SECONDS
            if text in self._shown or len(self._shown) > MAX_PER_PERIOD:
                return
            if len(self._shown) == MAX_PER_PERIOD:
                text = OVERFLOW
            self._shown.add(text)
        self._show(text)


def _shortened(text: str) -> str:
    return text if len(text) <= MAX_LENGTH else f"{text[: MAX_LENGTH - 3]}..."
