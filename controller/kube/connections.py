"""Connections to one API server, direct or through a proxy, and the causes of their failures."""

import http.client
import ipaddress
import os
import re
import socket
import ssl
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit

import urllib3
from urllib3.connection import HTTPConnection

from controller.kube.credentials import Credentials
from controller.kube.errors import CredentialsError

# So that a load balancer does not drop a quiet watch. Not every system has each option.
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 9}
_SOCKET_OPTIONS = [
    *HTTPConnection.default_socket_options,
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, k), v)
        for k, v in _KEEPALIVE.items()
        if hasattr(socket, k)
    ),
]
_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>.+)\]|(?P<host>[^:]+)):(?P<port>\d+)")
NETWORK_ERRORS = (OSError, http.client.HTTPException, urllib3.exceptions.HTTPError)


def new_pool(
    credentials: Credentials, tls: ssl.SSLContext | None, size: int
) -> urllib3.HTTPConnectionPool:
    """A pool that keeps up to `size` idle connections. Raises CredentialsError."""
    manager = _pool_manager(credentials.proxy_url or proxy_for(credentials.server, os.environ), tls)
    manager.connection_pool_kw |= {"maxsize": size, "socket_options": _SOCKET_OPTIONS}
    if tls is not None and credentials.tls_server_name:
        manager.connection_pool_kw["server_hostname"] = credentials.tls_server_name
    try:
        return manager.connection_from_url(credentials.server)
    except urllib3.exceptions.HTTPError:
        raise CredentialsError(f"{credentials.source}: server is not a valid URL") from None


def proxy_for(url: str, environment: Mapping[str, str]) -> str:
    """The proxy that the environment names for an http or https URL, or empty for none.

    These are the rules that kubectl has from Go, so that a shell set up for kubectl works for us.
    Python's libraries differ: they prefer the lower-case names, use `ALL_PROXY`, and let
    `.example.com` match `example.com`.
    """

    def variable(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name, "")

    target = urlsplit(url)
    host, port = target.hostname or "", target.port or _DEFAULT_PORTS[target.scheme]
    address = _address(host)
    # A proxy would take such an address for its own.
    if host == "localhost" or (address and address.is_loopback):
        return ""
    exceptions = variable("no_proxy").lower().split(",")
    if any(_matches(entry.strip(), host, port) for entry in exceptions):
        return ""
    return variable(f"{target.scheme}_proxy")


def _matches(entry: str, host: str, port: int) -> bool:
    """An entry is `*`, a CIDR range, or an address or domain that may have a port."""
    if entry == "*":
        return True
    if parts := _HOST_AND_PORT.fullmatch(entry):
        if parts["port"] != str(port):
            return False
        entry = parts["ipv6"] or parts["host"]
    if address := _address(host):
        try:
            return address in ipaddress.ip_network(entry, strict=False)
        except ValueError:
            return False
    if entry.startswith((".", "*.")):  # Subdomains only.
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and f".{host}".endswith(f".{entry}")


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return (address.ipv4_mapped if address.version == 6 else None) or address


def _pool_manager(proxy: str, tls: ssl.SSLContext | None) -> urllib3.PoolManager:
    """Connects through `proxy`, unless that is empty. Raises CredentialsError."""
    try:
        manager = _proxy_manager(proxy) if proxy else urllib3.PoolManager()
    except (ValueError, urllib3.exceptions.HTTPError):
        # Not quoted: it can hold a password.
        raise CredentialsError("the proxy in HTTPS_PROXY or proxy-url is not a valid URL") from None
    if tls is not None:
        manager.connection_pool_kw |= {"ssl_context": tls, "cert_reqs": tls.verify_mode}
    return manager


def _proxy_manager(proxy: str) -> urllib3.PoolManager:
    url = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    if url.scheme.startswith("socks"):
        try:
            from urllib3.contrib.socks import SOCKSProxyManager
        except ImportError:
            raise CredentialsError("a SOCKS proxy needs PySocks: pip install PySocks") from None
        return SOCKSProxyManager(url.geturl())
    headers = None
    if url.username is not None:  # urllib3 ignores a login in the URL.
        login = f"{unquote(url.username)}:{unquote(url.password or '')}"
        headers = urllib3.make_headers(proxy_basic_auth=login)
    address = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
    return urllib3.ProxyManager(address, proxy_headers=headers)


def cause_of(error: BaseException) -> str:
    """The innermost cause, without the wrapping in which urllib3 prints object addresses."""
    if isinstance(error, urllib3.exceptions.ProxyError):
        return f"the proxy failed: {cause_of(error.original_error)}"
    if isinstance(error, urllib3.exceptions.HTTPError) and error.__cause__:
        return cause_of(error.__cause__)
    if isinstance(error, urllib3.exceptions.SSLError) and isinstance(error.args[0], ssl.SSLError):
        return cause_of(error.args[0])
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message}"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {getattr(error, 'reason', None) or error}"
    if isinstance(error, http.client.IncompleteRead):
        return "the reply was cut short"
    if isinstance(error, OSError):
        return error.strerror or str(error)
    if isinstance(error, http.client.HTTPException):
        return "the reply is not valid HTTP"
    return str(error)
