"""The pool of connections to one API server, direct or through a proxy."""

import ipaddress
import socket
import ssl
from urllib.parse import unquote, urlsplit, urlunsplit
from urllib.request import getproxies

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


def new_pool(
    credentials: Credentials, tls: ssl.SSLContext | None, size: int
) -> urllib3.HTTPConnectionPool:
    """Raises CredentialsError."""
    in_environment = getproxies().keys() & {"http", "https", "all"}
    may_be_proxied = credentials.proxy_url or (in_environment and not _is_local(credentials.server))
    manager = _proxy_manager(credentials) if may_be_proxied else urllib3.PoolManager()
    manager.connection_pool_kw |= {"maxsize": size, "socket_options": _SOCKET_OPTIONS}
    if tls is not None:
        manager.connection_pool_kw |= {"ssl_context": tls, "cert_reqs": tls.verify_mode}
        if credentials.tls_server_name:
            manager.connection_pool_kw["server_hostname"] = credentials.tls_server_name
    try:
        return manager.connection_from_url(credentials.server)
    except urllib3.exceptions.HTTPError:
        raise CredentialsError(f"{credentials.source}: server is not a valid URL") from None


def _is_local(server: str) -> bool:
    """A proxy would take such an address for its own. kubectl goes around it too."""
    host = urlsplit(server).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _proxy_manager(credentials: Credentials) -> urllib3.PoolManager:
    # It knows the rules of NO_PROXY. Only if need be: its import is a third of our start-up.
    from kubernetes.client import Configuration
    from kubernetes.client.rest import RESTClientObject

    configuration = Configuration(host=credentials.server)
    if credentials.proxy_url:
        configuration.proxy, configuration.no_proxy = credentials.proxy_url, ""
    try:
        if configuration.proxy:
            configuration.proxy, configuration.proxy_headers = _split_proxy(configuration.proxy)
        manager: urllib3.PoolManager = RESTClientObject(configuration).pool_manager
    except ImportError:
        raise CredentialsError("a SOCKS proxy needs PySocks: pip install PySocks") from None
    except (ValueError, urllib3.exceptions.HTTPError):
        # Not quoted: it can hold a password.
        raise CredentialsError("the proxy in HTTPS_PROXY or proxy-url is not a valid URL") from None
    return manager


def _split_proxy(proxy: str) -> tuple[str, dict[str, str] | None]:
    """Move a login from the URL, where urllib3 ignores it unless it is for SOCKS, to a header."""
    url = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    if url.username is None or url.scheme.startswith("socks"):
        return url.geturl(), None
    login = f"{unquote(url.username)}:{unquote(url.password or '')}"
    address = urlunsplit((url.scheme, url.netloc.rpartition("@")[2], "", "", ""))
    return address, urllib3.make_headers(proxy_basic_auth=login)
