"""The controller inside the test's process, for faults that nothing outside it can cause."""

import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from controller.kinds.pytorch import PyTorchJob
from controller.kube.client import Client
from controller.kube.credentials import load_credentials
from controller.manager.manager import Manager
from controller.runtime.health import health_routes, watching_threads
from controller.runtime.http_server import HttpServer, parse_bind_address
from controller.runtime.metrics import Metrics
from controller.settings import Settings
from tests.support.controller import GROUP
from tests.support.health import wait_until_ready

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def sabotaged(job_name, fault):
    """PyTorchJob, except that it calls `fault` whenever it makes a pod for that job."""

    class Sabotaged(PyTorchJob):
        def pod(self, job, role, index):
            if job.name == job_name:
                fault()
            return super().pod(job, role, index)

    return Sabotaged


class InProcess:
    """Serves one kind in one namespace. Entering waits until it is ready."""

    def __init__(self, cluster, namespace, kind=PyTorchJob, **settings):
        self.kubeconfig = cluster.kubeconfig_for("in-process", [GROUP])
        self.client = Client(load_credentials(str(self.kubeconfig)))
        self.metrics = Metrics()
        chosen = Settings(namespace=namespace, **settings)
        self._manager = Manager(self.client, self.metrics, [kind(chosen.jobs)], chosen)
        routes = health_routes(
            lambda: {**self._manager.liveness(), **self._threads()}, self._manager.readiness
        )
        self._server = HttpServer(parse_bind_address("127.0.0.1:0"), routes)

    def __enter__(self):
        with ExitStack() as cleanup:
            self._threads = cleanup.enter_context(watching_threads())
            self._server.start()
            cleanup.callback(self._server.stop)
            run = cleanup.enter_context(ThreadPoolExecutor(1)).submit(self._manager.run)
            cleanup.callback(run.result)
            cleanup.callback(self._manager.stop)
            wait_until_ready(self)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def get(self, path):
        """The status and body of a health path."""
        try:
            with _direct.open(f"http://127.0.0.1:{self._server.port}{path}", timeout=30) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
