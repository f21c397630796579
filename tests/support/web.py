"""`trainwarden ui` as a process."""

import signal
import uuid
from urllib.parse import urlsplit

from tests.support.cli import environment
from tests.support.forks import Fork
from tests.support.waiting import eventually


class Site:
    """It fails its test if it logs a stack trace or its secret, or does not end well on SIGTERM."""

    def __init__(self, kubeconfig, folder, *flags):
        self._stdout, self._stderr = (folder / uuid.uuid4().hex for _ in range(2))
        for each in (self._stdout, self._stderr):
            each.touch()
        self._process = Fork(
            ("ui", "--no-browser", "--port=0", *flags),
            env=environment(KUBECONFIG=kubeconfig),
            stdout=str(self._stdout),
            stderr=str(self._stderr),
        )
        self.address = eventually(lambda: self._stdout.read_text().splitlines()[0])
        parts = urlsplit(self.address)
        self.port, self.secret = parts.port, parts.path.strip("/")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        errors = self._stderr.read_text()
        assert "Traceback" not in errors and self.secret not in errors, errors

    def __truediv__(self, path):
        return self.address + path

    def stop(self):
        try:
            self._process.send_signal(signal.SIGTERM)
            assert self._process.wait(30) == 0, self._stderr.read_text()
        finally:
            self._process.kill()
