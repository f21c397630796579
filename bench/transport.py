"""What our transport saves against urllib3's public API. It is why we call private methods."""

import time
from collections.abc import Callable

import urllib3

from bench.scenarios import Figures
from bench.stage import NAMESPACE, fresh_stage
from controller.kube.resources import SERVICE_ACCOUNTS

_REQUESTS, _TURNS = 300, 10


def cpu_per_request() -> Figures:
    """Milliseconds of CPU to read one small object on a kept-alive connection."""
    path = SERVICE_ACCOUNTS.path(NAMESPACE, "default")
    with fresh_stage() as stage:
        tls = stage.client.credentials.proof().tls
        pool = urllib3.connection_from_url(stage.cluster.server, ssl_context=tls)
        ways: dict[str, Callable[[], object]] = {
            "ours": lambda: stage.client.request("GET", path),
            "public": lambda: pool.urlopen("GET", path, retries=False, timeout=35).data,
        }
        if ways["ours"]() != ways["public"]():
            raise RuntimeError("the two got different replies")
        seconds = dict.fromkeys(ways, 0.0)
        for _ in range(_TURNS):
            for name, request in ways.items():
                began = time.thread_time()
                for _ in range(_REQUESTS):
                    request()
                seconds[name] += time.thread_time() - began
    return {name: 1000 * spent / (_REQUESTS * _TURNS) for name, spent in seconds.items()}
