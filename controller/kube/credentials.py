"""Finds the API server and our credentials for it, and keeps them fresh."""

import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from controller.kube.auth.authentication import Proof, authenticate
from controller.kube.auth.kubeconfig import (
    Cluster,
    Profile,
    User,
    has_current_context,
    read_profile,
)
from controller.kube.errors import CredentialsError

log = logging.getLogger(__name__)

SERVICE_ACCOUNT_DIRECTORY = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_HOME_KUBECONFIG = "~/.kube/config"


class Credentials:
    """One API server, and a thread-safe supply of proofs of identity for it.

    The server never changes. The proof is renewed when it expires or is refused, once for all
    threads, and apart from them so that a slow plugin holds no request past its deadline.
    """

    def __init__(
        self,
        profile: Profile,
        source: str,
        reread: Callable[[], Profile],
        clock: Callable[[], float] = time.monotonic,
        *,
        may_prompt: bool = False,
        service_account_directory: Path | None = None,
    ) -> None:
        self.server = _server_url(profile)
        self.source = source
        """Where the credentials came from, for a log line."""
        self.namespace = profile.namespace
        """The context's namespace, or the pod's own."""
        self.service_account_directory = service_account_directory
        """None unless these are the pod's own credentials."""
        self.proxy_url = _proxy_url(profile)
        self.tls_server_name = profile.cluster.tls_server_name
        self._profile = profile
        self._reread = reread
        self._clock = clock
        self._may_prompt = may_prompt
        self._lock = threading.Lock()
        self._renewal: Future[Proof] | None = None
        # One tuple, so that the path every request takes needs no lock.
        self._current = self._dated(self._authenticate())

    def proof(self, timeout: float | None = None) -> Proof:
        """A proof that has not expired. Raises CredentialsError."""
        proof, expiry = self._current
        return proof if self._clock() < expiry else self._replace(proof, False, timeout)

    def reload(self, refused: Proof, timeout: float | None = None) -> Proof:
        """Start over from the kubeconfig, after a 401. The result may equal what was refused."""
        return self._replace(refused, True, timeout)

    def _replace(self, stale: Proof, refused: bool, timeout: float | None) -> Proof:
        with self._lock:
            if self._current[0] is not stale:
                return self._current[0]
            if self._renewal is None:
                self._renewal = Future()
                threading.Thread(
                    target=self._renew,
                    args=(self._renewal, refused),
                    name="credentials",
                    daemon=True,
                ).start()
            renewal = self._renewal
        try:
            return renewal.result(timeout)
        except TimeoutError:
            raise CredentialsError(f"{self.source}: still waiting for new credentials") from None

    def _renew(self, renewal: Future[Proof], refused: bool) -> None:
        try:
            proof = self._reloaded() if refused else self._refreshed()
        except Exception as error:
            with self._lock:
                self._renewal = None
            renewal.set_exception(error)
        else:
            with self._lock:
                self._current, self._renewal = self._dated(proof), None
            renewal.set_result(proof)

    def _refreshed(self) -> Proof:
        try:
            return self._authenticate()
        except CredentialsError as error:
            if self._profile.user.exec:
                raise
            # A file can be caught in the middle of its rotation, and what we have may still work.
            log.warning("Keeping the previous credentials", extra={"error": str(error)})
            return self._current[0]

    def _reloaded(self) -> Proof:
        try:
            profile = self._reread()
            if _server_url(profile) != self.server:
                # Another server's credentials must not be shown to this one.
                raise CredentialsError(
                    f"{self.source}: now names another server; restart to use it"
                )
            self._profile = profile
        except CredentialsError as error:
            log.warning("Keeping the previous kubeconfig", extra={"error": str(error)})
        return self._authenticate()

    def _authenticate(self) -> Proof:
        # Like kubectl, send no secret in the clear. Plain HTTP is for `kubectl proxy`.
        if not self.server.startswith("https:"):
            return Proof()
        return authenticate(self._profile, may_prompt=self._may_prompt)

    def _dated(self, proof: Proof) -> tuple[Proof, float]:
        return proof, self._clock() + proof.lifetime


def load_credentials(
    kubeconfig: str | None = None,
    context: str | None = None,
    *,
    server: str | None = None,
    prefer_kubeconfig: bool = False,
    may_prompt: bool = False,
    service_account_directory: Path = SERVICE_ACCOUNT_DIRECTORY,
    clock: Callable[[], float] = time.monotonic,
) -> Credentials:
    """Use the first there is of `kubeconfig`, $KUBECONFIG, the pod's own and ~/.kube/config.

    That is the order of Go's controllers. `prefer_kubeconfig` gives kubectl's, in which a
    ~/.kube/config that has a current context comes before the pod's own. Naming a context rules
    out the pod's own. `server` replaces the address found there. With `may_prompt`, an exec plugin
    gets our terminal if we have one. Raises CredentialsError, whose message is one line.
    """

    def aimed(profile: Profile) -> Profile:
        if server is None:
            return profile
        return replace(profile, cluster=msgspec.structs.replace(profile.cluster, server=server))

    listed = os.environ.get("KUBECONFIG", "").strip(os.pathsep)
    if os.environ.get("KUBERNETES_SERVICE_HOST") and not (
        kubeconfig
        or context
        or listed
        or (prefer_kubeconfig and has_current_context(_absolute(_HOME_KUBECONFIG)))
    ):
        own = aimed(_in_cluster_profile(service_account_directory))
        return Credentials(
            own,
            "in-cluster service account",
            lambda: own,
            clock,
            service_account_directory=service_account_directory,
        )

    paths = [_absolute(kubeconfig)] if kubeconfig else _default_paths(listed)
    profile = aimed(read_profile(paths, context))
    source = f"kubeconfig {', '.join(map(str, paths))} (context {profile.context!r})"

    def reread() -> Profile:
        # By name, so that a later `kubectl config use-context` does not change who we are.
        return aimed(read_profile(paths, profile.context))

    return Credentials(profile, source, reread, clock, may_prompt=may_prompt)


def _absolute(path: str) -> Path:
    # Path.expanduser raises where there is no such home; a missing file is the better message.
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


def _default_paths(listed: str) -> list[Path]:
    candidates = [_absolute(path) for path in listed.split(os.pathsep) if path]
    candidates = candidates or [_absolute(_HOME_KUBECONFIG)]
    # Path.exists raises for a directory that we may not enter.
    if paths := [path for path in candidates if os.path.exists(path)]:  # noqa: PTH110
        return paths
    missing = ", ".join(map(str, candidates))
    if listed:
        raise CredentialsError(f"kubeconfig {missing} (from KUBECONFIG): no such file")
    raise CredentialsError(
        f"kubeconfig {missing}: no such file; pass --kubeconfig or set KUBECONFIG"
    )


def _in_cluster_profile(directory: Path) -> Profile:
    token = directory / "token"
    if not os.path.exists(token):  # noqa: PTH110
        raise CredentialsError(
            f"in-cluster credentials: {token} does not exist; "
            "set automountServiceAccountToken on the pod, or pass --kubeconfig"
        )
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    port = os.environ.get("KUBERNETES_SERVICE_PORT") or "443"
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    try:
        namespace = (directory / "namespace").read_text(encoding="utf-8").strip()
    except OSError:
        namespace = ""
    cluster = Cluster(server=server, certificate_authority="ca.crt")
    token = token.absolute()
    return Profile("", namespace or "default", cluster, token, User(token_file=token.name), token)


def _server_url(profile: Profile) -> str:
    server = profile.cluster.server.strip().rstrip("/")
    url = _valid_url(server if "://" in server else f"https://{server}", ("https", "http"))
    if url is None or "@" in urlsplit(url).netloc:
        # Not quoted: a URL can hold a password.
        origin = f"kubeconfig {profile.cluster_file}" if profile.context else "in-cluster address"
        raise CredentialsError(f"{origin}: server is not a URL of the form https://host:port")
    return url


def _proxy_url(profile: Profile) -> str:
    if not profile.cluster.proxy_url:
        return ""
    url = _valid_url(profile.cluster.proxy_url.strip(), ("http", "https", "socks5", "socks5h"))
    if url is None:
        raise CredentialsError(
            f"kubeconfig {profile.cluster_file}: proxy-url is not an http, https or socks5 URL"
        )
    return url


def _valid_url(text: str, schemes: tuple[str, ...]) -> str | None:
    if not (text.isascii() and text.isprintable()) or " " in text:
        return None
    try:
        url = urlsplit(text)
        usable = url.scheme in schemes and url.hostname and url.port != 0
    except ValueError:
        return None
    return url.geturl() if usable and not url.query and not url.fragment else None
