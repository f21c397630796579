"""Keeps the webhook's certificate and secret path valid, registered and in use on every replica.

The leader issues the certificate into a Secret, then adds it to the configuration's `caBundle`
beside the one before. A replica switches only when it sees the new one trusted, so no review is
lost. The path's token is in the same Secret, and outlives every certificate.
"""

import ipaddress
import logging
import os
import ssl
import tempfile
import threading
from base64 import b64decode, b64encode
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from controller.api.schema import Json
from controller.kube.client import Client
from controller.kube.errors import KubeError
from controller.kube.resources import SECRETS, VALIDATING_WEBHOOKS
from controller.webhook import registration

log = logging.getLogger(__name__)

PERIOD_SECONDS = 10.0
_UNSETTLED_PERIOD_SECONDS = 1.0
_END_OF_PEM = b"-----END CERTIFICATE-----\n"
_CERTIFICATE, _KEY, _PREVIOUS, _TOKEN = "tls.crt", "tls.key", "previous.crt", "path-token"

LIFETIME = timedelta(days=365)
RENEW_BEFORE = timedelta(days=120)
_CLOCK_SKEW = timedelta(hours=1)


@dataclass(frozen=True, repr=False)
class KeyPair:
    """A certificate and its private key, both in PEM."""

    certificate: bytes
    key: bytes

    def expiry(self) -> datetime:
        return x509.load_pem_x509_certificate(self.certificate).not_valid_after_utc

    def is_good_for(self, hosts: Collection[str], now: datetime) -> bool:
        """False too if it is unreadable, or its halves do not match."""
        try:
            certificate = x509.load_pem_x509_certificate(self.certificate)
            key = serialization.load_pem_private_key(self.key, None)
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
        except (ValueError, TypeError, x509.ExtensionNotFound):
            return False
        return (
            key.public_key() == certificate.public_key()
            and set(map(_name_of, hosts)) <= set(names.value)
            and now < certificate.not_valid_after_utc - RENEW_BEFORE
        )


def issue(hosts: Collection[str], now: datetime) -> KeyPair:
    """A self-signed certificate is its own authority, so there is no CA key to keep."""
    key = ec.generate_private_key(ec.SECP256R1())
    serial = x509.random_serial_number()
    # Unique, so that a bundle of two never has two authorities of one name.
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"trainwarden {serial:x}")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(subject)
        .public_key(key.public_key())
        .serial_number(serial)
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectAlternativeName(map(_name_of, sorted(hosts))), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return KeyPair(certificate.public_bytes(pem), private)


class Keeper:
    """`name` is that of the ValidatingWebhookConfiguration, and of the Secret in `namespace`."""

    def __init__(
        self, client: Client, namespace: str, name: str, leads: Callable[[], bool]
    ) -> None:
        self._client = client
        self._namespace = namespace
        self._name = name
        self._leads = leads
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="certificate", daemon=True)
        self._in_use: KeyPair | None = None
        self._current: ssl.SSLContext | None = None
        self._token: str | None = None
        self._last_error = ""
        # It has no certificate of its own: each handshake is handed to the current context.
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.sni_callback = self._choose_context

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()

    def expiry(self) -> float:
        """The Unix time at which the certificate in use expires; zero without one."""
        return self._in_use.expiry().timestamp() if self._in_use else 0.0

    def admits(self, path: str) -> bool:
        """False for every path until the token is known."""
        token = self._token
        return token is not None and registration.has_token(path, token)

    def _choose_context(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        if self._current:
            connection.context = self._current

    def _run(self) -> None:
        pause = 0.0
        while not self._stopping.wait(pause):
            try:
                pause = PERIOD_SECONDS if self._tend() else _UNSETTLED_PERIOD_SECONDS
                self._last_error = ""
            except (KubeError, OSError) as error:
                pause = PERIOD_SECONDS
                words = registration.without_tokens(str(error))
                if words != self._last_error:
                    log.warning("Cannot keep the webhook registered", extra={"error": words})
                self._last_error = words

    def _tend(self) -> bool:
        """Takes the next step of a renewal, if one is due. Returns True if none was."""
        client, now = self._client, datetime.now(UTC)
        configuration = msgspec.json.decode(client.get(VALIDATING_WEBHOOKS, None, self._name))
        secret = msgspec.json.decode(client.get(SECRETS, self._namespace, self._name))
        hooks = configuration.get("webhooks")
        if not hooks:
            return True
        endpoints = [hook["clientConfig"] for hook in hooks]
        data = {key: b64decode(value) for key, value in (secret.get("data") or {}).items()}
        pair = KeyPair(data.get(_CERTIFICATE, b""), data.get(_KEY, b""))
        token = data.get(_TOKEN, b"").decode(errors="replace")
        hosts = set(map(registration.host_of, endpoints))

        if not registration.is_token(token):
            if self._leads():
                self._store(secret, data | {_TOKEN: registration.new_token().encode()})
                log.info("Made a secret path for the webhook")
            return False
        self._token = token
        if not pair.is_good_for(hosts, now):
            if self._leads():
                new = issue(hosts, now)
                # Other replicas still serve this one, even if the Secret has been emptied.
                previous = _latest_trusted(endpoints[0]) or (self._in_use or pair).certificate
                issued = {_CERTIFICATE: new.certificate, _KEY: new.key, _PREVIOUS: previous}
                self._store(secret, data | issued)
                log.info("Issued a certificate for the webhook", extra={"expires": new.expiry()})
            return False
        if self._current is None:
            # A replica with no certificate yet uses this one at once. It is then answering by the
            # time that the leader registers it and `trainwarden install` says that all is ready.
            self._current = _context_of(pair)
        bundle = b64encode(pair.certificate + data.get(_PREVIOUS, b"")).decode()
        wanted = [registration.registered(endpoint, token, bundle) for endpoint in endpoints]
        if endpoints != wanted:
            if self._leads():
                for hook, endpoint in zip(hooks, wanted, strict=True):
                    hook["clientConfig"] = endpoint
                client.update(VALIDATING_WEBHOOKS, None, self._name, configuration)
            return False
        if pair != self._in_use:
            self._current, self._in_use = _context_of(pair), pair
            log.info("Serving the webhook", extra={"expires": pair.expiry()})
        return True

    def _store(self, secret: Json, data: dict[str, bytes]) -> None:
        self._client.update(SECRETS, self._namespace, self._name, secret | {"data": data})


def _latest_trusted(endpoint: Json) -> bytes:
    first, end, _ = b64decode(endpoint.get("caBundle") or "").partition(_END_OF_PEM)
    return first + end if end else b""


def _context_of(pair: KeyPair) -> ssl.SSLContext:
    # `ssl` reads keys only from files. A pod's root is read-only, but it always has this tmpfs.
    in_memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryFile(dir=in_memory) as file:
        file.write(pair.certificate + pair.key)
        file.seek(0)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(f"/dev/fd/{file.fileno()}")
    return context


def _name_of(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
