"""A container's log as containerd stores it and as the kubelet serves it, on virtual time."""

from datetime import datetime

_PART = 16 * 1024


class ContainerLog:
    """Each stream is held back until it has a newline or 16 KiB, which is stored as a part."""

    def __init__(self):
        self._held = {}
        # The time, the text, and whether the line goes on in a later part.
        self._parts = []

    def write(self, at, text, stream="stderr"):
        held = self._held.get(stream, "") + text
        while "\n" in held[:_PART] or len(held) >= _PART:
            line, newline, _ = held[:_PART].partition("\n")
            self._parts.append((at, line, not newline))
            held = held[len(line) + len(newline) :]
        self._held[stream] = held

    def read(self, query):
        """Only the first part of a line has a timestamp, even if `sinceTime` skips that part."""
        since = query.get("sinceTime") and datetime.fromisoformat(query["sinceTime"])
        reply, is_new_line = [], True
        for at, text, goes_on in self._parts[-query["tailLines"] :]:
            if not since or at >= since:
                stamp = at.strftime("%Y-%m-%dT%H:%M:%S.%f000Z ") * is_new_line
                reply.append(stamp + text + "\n" * (not goes_on))
            is_new_line = not goes_on
        return "".join(reply).encode()[: query["limitBytes"]]
