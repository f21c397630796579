"""Turns a kubeconfig profile into what a request needs: headers and a TLS context."""

import base64
import contextlib
import functools
import math
import ssl
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

from controller.kube.auth.exec_plugin import Issued, run_plugin
from controller.kube.auth.kubeconfig import Profile, User
from controller.kube.errors import CredentialsError

# The kubelet replaces a projected token at least two minutes before it expires.
FILE_LIFETIME_SECONDS = 60.0
# Covers a request in flight and a little clock skew.
_EXPIRY_MARGIN_SECONDS = 10.0
# Keeps a plugin that hands out nearly expired tokens from running once per request.
_SHORTEST_LIFETIME_SECONDS = 1.0
_PLUGIN_FOR_PROVIDER = {
    "oidc": "kubelogin (`kubectl oidc-login get-token`)",
    "gcp": "gke-gcloud-auth-plugin (`gcloud container clusters get-credentials` sets it up)",
    "azure": "of Azure's kubelogin (`kubelogin convert-kubeconfig` sets it up)",
}


@dataclass(frozen=True, slots=True, repr=False)
class Proof:
    """What we present to the API server. Proofs are equal if the server would see no change."""

    headers: tuple[tuple[str, str], ...] = ()
    tls: ssl.SSLContext | None = None
    lifetime: float = field(default=math.inf, compare=False)
    """Seconds after which to ask for a new one."""


def authenticate(profile: Profile, *, may_prompt: bool) -> Proof:
    """Read the files and run the plugin that the profile names. Raises CredentialsError."""
    cluster, user, directory = profile.cluster, profile.user, profile.user_file.parent
    with _blaming(profile, profile.cluster_file):
        ca = _read_material(
            "certificate-authority",
            cluster.certificate_authority_data,
            cluster.certificate_authority,
            profile.cluster_file.parent,
        )
        if ca and cluster.insecure_skip_tls_verify:
            raise CredentialsError("sets both a certificate-authority and insecure-skip-tls-verify")
        if ca:
            _tls_context(ca, True, b"", b"")  # Only so that a bad CA is blamed on the right file.

    with _blaming(profile, profile.user_file):
        certificate = _read_material(
            "client-certificate", user.client_certificate_data, user.client_certificate, directory
        )
        key = _read_material("client-key", user.client_key_data, user.client_key, directory)
        authorization, lifetime = _authorization(user, directory), FILE_LIFETIME_SECONDS
        if user.auth_provider and not (authorization or user.exec):
            raise CredentialsError(_use_a_plugin(user.auth_provider.name))
        if user.exec and not authorization and not certificate:
            issued = run_plugin(user.exec, directory, cluster, ca, may_prompt=may_prompt)
            authorization = f"Bearer {issued.token}" if issued.token else ""
            certificate = (issued.client_certificate_data or "").encode()
            key = (issued.client_key_data or "").encode()
            lifetime = _lifetime_of(issued)
        tls = _tls_context(ca, not cluster.insecure_skip_tls_verify, certificate, key)
        return Proof(_headers(authorization, user), tls, lifetime)


@contextlib.contextmanager
def _blaming(profile: Profile, file: Path) -> Iterator[None]:
    try:
        yield
    except CredentialsError as error:
        origin = f"kubeconfig {file}" if profile.context else "in-cluster credentials"
        raise CredentialsError(f"{origin}: {error}") from None


def _lifetime_of(issued: Issued) -> float:
    if issued.expiration_timestamp is None:
        return math.inf
    seconds_left = (issued.expiration_timestamp - datetime.now(UTC)).total_seconds()
    return max(seconds_left - _EXPIRY_MARGIN_SECONDS, _SHORTEST_LIFETIME_SECONDS)


def _use_a_plugin(provider: str) -> str:
    plugin = _PLUGIN_FOR_PROVIDER.get(provider, "that your cluster's provider documents")
    return f"auth-provider {provider!r} is not supported; replace it with the exec plugin {plugin}"


def _authorization(user: User, directory: Path) -> str:
    if user.token_file:
        try:
            token = _read_file("token file", directory / user.token_file)
            return f"Bearer {token.decode(errors='replace')}"
        except CredentialsError:
            if not user.token:
                raise
    if user.token:
        return f"Bearer {user.token.strip()}"
    if user.username:
        return "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
    return ""


def _headers(authorization: str, user: User) -> tuple[tuple[str, str], ...]:
    if not (authorization.isascii() and authorization.isprintable()):
        raise CredentialsError("the token has a line break or another character that no token has")
    headers = [
        ("Authorization", authorization),
        ("Impersonate-User", user.as_user),
        ("Impersonate-Uid", user.as_uid),
        *(("Impersonate-Group", group) for group in user.as_groups),
        *(
            (f"Impersonate-Extra-{quote(key, safe='')}", value)
            for key, values in user.as_user_extra.items()
            for value in values
        ),
    ]
    for name, value in headers:
        if not value.isprintable():
            raise CredentialsError(f"the value for {name} has a control character")
    return tuple((name, value) for name, value in headers if value)


def _read_material(setting: str, data: str, path: str, directory: Path) -> bytes:
    """A setting's base64 `data`, else the file at `path`, else empty. Raises CredentialsError."""
    if not data:
        return _read_file(setting, directory / path) if path else b""
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise CredentialsError(f"{setting}-data is not valid base64") from None


def _read_file(setting: str, path: Path) -> bytes:
    """The content of the file that a setting names, trimmed. Raises CredentialsError."""
    try:
        content = path.read_bytes().removeprefix(b"\xef\xbb\xbf").strip()
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise CredentialsError(f"cannot read {setting} {str(path)!r}: {cause}") from None
    if not content:
        raise CredentialsError(f"{setting} {str(path)!r} is empty")
    return content


# A new context costs new connections, so unchanged files must give the same context.
@functools.lru_cache(maxsize=16)
def _tls_context(ca: bytes, verify: bool, certificate: bytes, key: bytes) -> ssl.SSLContext:
    """Trusts `ca`, or without one the system's roots. Raises CredentialsError."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif not ca:
        context.load_default_certs()
    else:
        # Like Go, trust whichever certificate we are given, a root or not.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        try:
            context.load_verify_locations(cadata=ca.decode("ascii", errors="ignore"))
        except (ssl.SSLError, ValueError):
            raise CredentialsError("certificate-authority holds no PEM certificate") from None
    if certificate:
        _load_client_certificate(context, certificate, key)
    return context


def _load_client_certificate(context: ssl.SSLContext, certificate: bytes, key: bytes) -> None:
    if not key:
        raise CredentialsError("has a client-certificate but no client-key")
    try:
        # `ssl` takes keys only from files. This one is private and gone a moment later.
        with tempfile.NamedTemporaryFile() as file:
            file.write(certificate + b"\n" + key + b"\n")
            file.flush()
            context.load_cert_chain(file.name, password="")  # Never prompt.
    except ssl.SSLError as error:
        if error.reason == "KEY_VALUES_MISMATCH":
            raise CredentialsError("client-key does not belong to client-certificate") from None
        raise CredentialsError(
            "client-certificate and client-key are not a PEM certificate and its unencrypted key"
        ) from None
    except OSError as error:
        raise CredentialsError(
            f"loading client-key needs a writable temporary directory: {error.strerror}"
        ) from None
