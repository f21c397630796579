"""Reads the API server's audit log while it is being written."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any


class AuditReader:
    """Goes on where it stopped, since tests poll a log of many megabytes. For one thread."""

    def __init__(self) -> None:
        self._offsets: dict[str, int] = defaultdict(int)
        self._events: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def events_of(self, user: str, log: Path) -> list[dict[str, Any]]:
        quoted = json.dumps(user).encode()
        with log.open("rb") as lines:
            lines.seek(self._offsets[user])
            for line in lines:
                if not line.endswith(b"\n"):
                    break  # It is half written.
                self._offsets[user] += len(line)
                if quoted in line and (event := json.loads(line))["user"].get("username") == user:
                    self._events[user].append(event)
        return list(self._events[user])
