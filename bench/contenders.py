"""The two controllers, each a process of its own with leader election and no rate limit."""

import re
import signal
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Self

from bench.stage import NAMESPACE, Stage, in_parallel
from bench.work import Shape, Work
from controller.install.manifests import SHIPPED_ARGUMENTS
from controller.kube.errors import ApiError
from controller.kube.resources import BATCH_JOBS, LEASES, PODS, SERVICES, Resource
from localcluster.control_plane import ADMINS

# It is at rest when it uses under this share of a core over this long.
_RESTING_SHARE, _RESTING_SECONDS = 0.02, 0.5


class Contender(ABC):
    """Entering starts it, and waits until it has run one small job and come to rest."""

    name: ClassVar[str]
    # The namespace and name of its Lease.
    lease: ClassVar[tuple[str, str]]
    process: subprocess.Popen[bytes]

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.kubeconfig = stage.cluster.kubeconfig_for(self.name, ADMINS)

    @abstractmethod
    def command(self) -> list[str]: ...

    @abstractmethod
    def submit(self, work: Work) -> None: ...

    def children_of(self, work: Work) -> dict[Resource, int]:
        return {PODS: work.pods}

    def __enter__(self) -> Self:
        self.start()
        try:
            self.warm_up(Work("warm-up", 2))
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def warm_up(self, work: Work) -> None:
        """So that what a process does only once, such as an import, is not measured."""
        self.submit(work)
        self.wait_for(work)
        self.rest()

    def start(self, *flags: str) -> None:
        with (self.stage.cluster.folder / "logs" / f"{self.name}.log").open("a") as log:
            self.process = subprocess.Popen([*self.command(), *flags], stdout=log, stderr=log)

    def stop(self) -> None:
        """The Job controller never releases its Lease, so we release both, and neither waits."""
        self.process.kill()
        self.process.wait()
        with suppress(ApiError):  # It had not come as far as creating one.
            self.stage.client.merge_patch(LEASES, *self.lease, {"spec": {"holderIdentity": ""}})

    @contextmanager
    def paused(self) -> Iterator[None]:
        """So that the time to submit work is no part of the time to do it."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def wait_for(self, work: Work) -> float:
        """When the last of its children arrived."""
        wanted = self.children_of(work).items()
        return max(max(self.stage.wait_for_children(r, work.name, n)) for r, n in wanted)

    def run_all(self, jobs: Sequence[Work]) -> None:
        """Submits the jobs, reports every pod as running, and comes to rest."""
        in_parallel(self.submit, jobs)
        for job in jobs:
            self.wait_for(job)
        self.stage.report_all(exited=False)
        time.sleep(2)  # The Job controller puts its work off by a second.
        self.rest()

    def watched_for(self, seconds: float) -> tuple[float, list[dict[str, Any]]]:
        """The percentage of a core that it uses in this time, and its requests but watches."""
        began, cpu = time.time(), self.cpu_seconds()
        time.sleep(seconds)
        percent = 100 * (self.cpu_seconds() - cpu) / seconds
        # The audit log has a request for a log twice: as its reply starts, and as it ends.
        sent = {each["auditID"]: each for each in self.requests() if each["verb"] != "watch"}
        return percent, [each for each in sent.values() if 0 <= _sent_at(each) - began < seconds]

    def rest(self) -> None:
        while True:
            before = self.cpu_seconds()
            time.sleep(_RESTING_SECONDS)
            if self.cpu_seconds() - before < _RESTING_SHARE * _RESTING_SECONDS:
                return

    def cpu_seconds(self) -> float:
        # Linux's clock for another process, which is far finer than /proc's ticks.
        return time.clock_gettime((~self.process.pid << 3) | 2)

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024

    def requests(self) -> list[dict[str, Any]]:
        return self.stage.cluster.audit_events(self.name)


class Trainwarden(Contender):
    name = "trainwarden"
    lease = (NAMESPACE, "trainwarden")

    def command(self) -> list[str]:
        loopback = (f"--{each}-bind-address=127.0.0.1:0" for each in ("health-probe", "metrics"))
        return [
            sys.executable,
            "-mtrainwarden",
            "run",
            f"--kubeconfig={self.kubeconfig}",
            *SHIPPED_ARGUMENTS,
            *loopback,
        ]

    def submit(self, work: Work) -> None:
        self.stage.client.create(work.kind.resource, NAMESPACE, work.as_training_job())

    def children_of(self, work: Work) -> dict[Resource, int]:
        return {PODS: work.pods} | ({} if work.shape is Shape.MPI else {SERVICES: work.pods})


class JobController(Contender):
    name = "job-controller"
    lease = ("kube-system", "kube-controller-manager")

    def command(self) -> list[str]:
        return [
            str(self.stage.cluster.kubectl_path.with_name("kube-controller-manager")),
            *(f"--kubeconfig={self.kubeconfig}", "--controllers=job"),
            *("--leader-elect", "--secure-port=0"),
            *("--kube-api-qps=100000", "--kube-api-burst=100000"),
        ]

    def submit(self, work: Work) -> None:
        self.stage.client.create(BATCH_JOBS, NAMESPACE, work.as_indexed_job())


def _sent_at(request: dict[str, Any]) -> float:
    return datetime.fromisoformat(request["requestReceivedTimestamp"]).timestamp()
