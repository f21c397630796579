"""Creation of TrainJobs, beside PyTorchJobs of the same size on the same controller."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median

from bench.contenders import Trainwarden
from bench.scenarios import Figures
from bench.stage import NAMESPACE, fresh_stage, in_parallel
from bench.work import Work, template
from controller.install.manifests import render
from controller.install.runtimes import runtimes
from controller.kinds.trainjob.names import CLUSTER_RUNTIMES, TRAIN_JOBS
from controller.kube.resources import PODS

Submit = Callable[["_Controller", Work], None]


class _Controller(Trainwarden):
    def command(self) -> list[str]:
        return [*super().command(), "--trainjob"]

    def submit_trainjob(self, work: Work) -> None:
        [container] = template()["spec"]["containers"]
        trainer = {key: container[key] for key in ("image", "command", "env")}
        trainer |= {"numNodes": work.pods, "resourcesPerNode": container["resources"]}
        job = {
            "apiVersion": TRAIN_JOBS.api_version,
            "kind": TRAIN_JOBS.kind,
            "metadata": {"name": work.name},
            "spec": {"runtimeRef": {"name": "torch-distributed"}, "trainer": trainer},
        }
        self.stage.client.create(TRAIN_JOBS, NAMESPACE, job)

    def last_pod(self, work: Work) -> float:
        return max(self.stage.wait_for_children(PODS, work.name, work.pods))


def create(*, as_trainjob: bool) -> Figures:
    """Pods per second for many small jobs and for one large, and the time to start one of three."""
    submit: Submit = _Controller.submit_trainjob if as_trainjob else _Controller.submit
    with _running() as controller:

        def rate(jobs: list[Work]) -> float:
            with controller.paused():
                in_parallel(lambda job: submit(controller, job), jobs)
                began = time.perf_counter()
            seconds = max(map(controller.last_pod, jobs)) - began
            controller.rest()
            return sum(job.pods for job in jobs) / seconds

        def start_ms(job: Work) -> float:
            time.sleep(0.05)  # For the last job's status and events.
            began = time.perf_counter()
            submit(controller, job)
            return 1000 * (controller.last_pod(job) - began)

        return {
            "start": median(start_ms(Work(f"one{number}", 3)) for number in range(45)),
            "small": rate([Work(f"j{number}", 10) for number in range(100)]),
            "large": rate([Work("large", 1000)]),
        }


@contextmanager
def _running() -> Iterator[_Controller]:
    with fresh_stage() as stage:
        stage.cluster.install_crds(render(crds_only=True, schemes=("trainjob",)))
        for runtime in runtimes({}):
            stage.client.create(CLUSTER_RUNTIMES, None, runtime)
        with _Controller(stage) as controller:
            yield controller
