"""Leader election: campaigns for the Lease, renews it, and fences our writes by its deadline.

A process leads at most once. When it loses the Lease it exits, so nothing that it remembers
from before can be acted on after another has led.
"""

import logging
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from controller.api.objects import Slim
from controller.api.schema import Json
from controller.kube.client import Client
from controller.kube.errors import ApiError, KubeError
from controller.kube.resources import LEASES

# A standby waits this long for a holder that has gone quiet. The holder stops writing after the
# shorter renew deadline, which leaves room for its requests to land and for clocks to drift.
LEASE_SECONDS = 15
RENEW_DEADLINE_SECONDS = 10.0
RENEW_PERIOD_SECONDS = 2.0
STANDBY_PERIOD_SECONDS = 1.0
log = logging.getLogger(__name__)

IDENTITY_PREFIX = "trainwarden_"
_REQUEST_SECONDS = RENEW_DEADLINE_SECONDS / 2
# What client-go writes to release a Lease.
_VACANT = {"holderIdentity": "", "leaseDurationSeconds": 1}


class LeaseSpec(Slim, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


@dataclass(frozen=True, slots=True)
class Sighting:
    """A Lease's spec, and since when it has been unchanged, on our own clock.

    Its timestamps come from another machine's clock, so they are only ever compared for change.
    """

    spec: LeaseSpec
    since: float

    def updated(self, spec: LeaseSpec, now: float) -> "Sighting":
        return self if spec == self.spec else Sighting(spec, now)

    def is_free_for(self, identity: str, now: float) -> bool:
        expired = now >= self.since + self.spec.lease_duration_seconds
        return expired or self.spec.holder_identity in ("", identity)


def claimed(old: LeaseSpec | None, identity: str, now: datetime) -> Json:
    """The spec that takes or renews the Lease. `old` is None if there is none yet."""
    renewing = old is not None and old.holder_identity == identity
    return {
        "holderIdentity": identity,
        "leaseDurationSeconds": LEASE_SECONDS,
        "acquireTime": old.acquire_time if old and renewing else _micro_time(now),
        "renewTime": _micro_time(now),
        "leaseTransitions": old.lease_transitions + (not renewing) if old else 0,
    }


def _micro_time(moment: datetime) -> str:
    # The API server wants exactly six decimals.
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class NotLeaderError(KubeError):
    """A write was not sent, because another replica may be leading."""


def _uptime() -> float:
    # Unlike `time.monotonic`, this one goes on while the machine is suspended.
    boot_time = getattr(time, "CLOCK_BOOTTIME", None)
    return time.monotonic() if boot_time is None else time.clock_gettime(boot_time)


class Elector:
    """Calls `on_elected` and `on_lost` on its own thread, at most once each. Neither may block.

    `on_elected` is told whether another replica may have led since `look`.
    """

    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        *,
        on_elected: Callable[[bool], None],
        on_lost: Callable[[str], None],
    ) -> None:
        self._client = client
        self._namespace = namespace
        self._name = name
        self._on_elected = on_elected
        self._on_lost = on_lost
        self._identity = f"{IDENTITY_PREFIX}{socket.gethostname()}_{uuid.uuid4()}"
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="elector", daemon=True)
        # The Lease as last read or written; None if it does not exist.
        self._object: Json | None = None
        self._sighting: Sighting | None = None
        # The version of the Lease that `look` found to have no holder; empty if it found none.
        self._vacant_version: str | None = None
        self._another_may_have_led = True
        self._leads_until = 0.0
        self.last_error: str | None = None

    def leads(self) -> bool:
        return _uptime() < self._leads_until

    def check(self) -> None:
        """Call this just before each write. It is right even if the renewing thread was frozen."""
        if not self.leads():
            raise NotLeaderError("this replica does not hold the Lease")

    def look(self) -> None:
        """Reads the Lease before `start`. The wait for a dead holder counts from here."""
        with suppress(KubeError):  # The campaign reports it.
            spec = self._read()
            if spec is None or not spec.holder_identity:
                self._vacant_version = self._version()

    def start(self) -> None:
        self._thread.start()

    def stop(self, *, release: bool) -> None:
        """Release only once nothing can write any more: a standby then takes over at once."""
        self._stopping.set()
        if self._thread.ident is not None:
            self._thread.join(2 * _REQUEST_SECONDS)
        led, self._leads_until = self.leads(), 0.0
        if release and led and not self._thread.is_alive():
            try:
                if (spec := self._read()) and spec.holder_identity == self._identity:
                    self._write(claimed(spec, self._identity, datetime.now(UTC)) | _VACANT)
                    log.info("Released the Lease")
            except KubeError as error:
                log.warning("Cannot release the Lease", extra={"error": error})

    def _run(self) -> None:
        log.info("Standing by for the Lease", extra={"lease": f"{self._namespace}/{self._name}"})
        while not self._attempt():
            if self._stopping.wait(STANDBY_PERIOD_SECONDS):
                return
        log.info("Became the leader", extra={"identity": self._identity})
        self._on_elected(self._another_may_have_led)
        pause = RENEW_PERIOD_SECONDS
        while not self._stopping.wait(pause):
            renewed = self.leads() and self._attempt()
            if not self.leads():
                cause = self.last_error or "it was taken, or this process was frozen"
                self._on_lost(f"lost the Lease {self._namespace}/{self._name}: {cause}")
                return
            pause = RENEW_PERIOD_SECONDS if renewed else STANDBY_PERIOD_SECONDS

    def _attempt(self) -> bool:
        """Takes or renews the Lease, if the rules allow."""
        # Count from before the request: a standby may see our write before we get the reply.
        began = _uptime()
        try:
            # While we hold it, our own last write is current and the precondition proves it.
            if not self.leads() or self._object is None:
                self._read()
            sighting = self._sighting
            if sighting and not sighting.is_free_for(self._identity, _uptime()):
                self._leads_until, self.last_error = 0.0, None
                return False
            # The write holds only for this version, so nobody can slip in after the comparison.
            self._another_may_have_led = self._version() != self._vacant_version
            old = sighting.spec if sighting else None
            self._write(claimed(old, self._identity, datetime.now(UTC)))
        except KubeError as error:
            self._object = None
            lost_a_race = isinstance(error, ApiError) and error.is_status and error.code == 409
            if not lost_a_race and str(error) != self.last_error:
                log.warning("Cannot take or renew the Lease", extra={"error": error})
                self.last_error = str(error)
            return False
        self._leads_until, self.last_error = began + RENEW_DEADLINE_SECONDS, None
        return True

    def _version(self) -> str:
        return str(self._object["metadata"]["resourceVersion"]) if self._object else ""

    def _read(self) -> LeaseSpec | None:
        try:
            return self._request("GET", self._name)
        except ApiError as error:
            if not error.is_not_found:
                raise
        # Keep the sighting, because deleting a Lease does not stop its holder from leading.
        self._object = None
        return None

    def _write(self, spec: Json) -> None:
        if self._object is None:
            self._request("POST", None, {"metadata": {"name": self._name}, "spec": spec})
        else:
            self._request("PUT", self._name, {**self._object, "spec": spec})

    def _request(self, method: str, name: str | None, body: Json | None = None) -> LeaseSpec:
        path = LEASES.path(self._namespace, name)
        reply = self._client.request(
            method, path, body=body, timeout=_REQUEST_SECONDS, throttled=False
        )
        self._object = msgspec.json.decode(reply, type=Json)
        spec = msgspec.convert(self._object.get("spec", {}), LeaseSpec)
        now = _uptime()
        self._sighting = (
            self._sighting.updated(spec, now) if self._sighting else Sighting(spec, now)
        )
        return spec
