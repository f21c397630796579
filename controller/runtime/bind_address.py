"""The addresses that our servers listen on."""

import os
import re
import socket
from typing import NamedTuple

_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[\w:.%]+)\]|(?P<host>[\w.-]*)):(?P<port>\d{1,5})", re.ASCII)


class BindAddress(NamedTuple):
    """Where to listen. An empty host means every interface, and port 0 any free port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class ListenError(OSError):
    """The address cannot be listened on. The message is one line for the user."""


def parse_bind_address(text: str) -> BindAddress | None:
    """Parse `:8081`, `host:8081` or `[::1]:8081`. `0` means not to listen, and gives None."""
    if text.strip() == "0":
        return None
    match = _ADDRESS.fullmatch(text.strip())
    if match is None:
        raise ValueError(
            f"{text!r} is not an address like :8081, 127.0.0.1:8081 or [::1]:8081, or 0 for none"
        )
    if int(match["port"]) > 65535:
        raise ValueError(f"the port of {text!r} is above 65535")
    return BindAddress(match["ipv6"] or match["host"], int(match["port"]))


def listen(address: BindAddress) -> socket.socket:
    """Raises ListenError."""
    try:
        if not address.host:
            both = socket.has_dualstack_ipv6()
            family = socket.AF_INET6 if both else socket.AF_INET
            return socket.create_server(address, family=family, dualstack_ipv6=both)
        found = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)
        family, *_, resolved = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        return socket.create_server(resolved, family=family)
    except (socket.gaierror, UnicodeError):
        cause = "no such host"
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else str(error)
    raise ListenError(f"cannot listen on {address}: {cause}")
