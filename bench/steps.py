"""What stops and faults cost a stock script, in steps. The script's own notes are the measure."""

import json
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from bench.recovery import real_cluster, until
from bench.scenarios import Figures
from bench.stock import LIGHTNING, RANKS, TRAINER, StockJob
from localcluster import Cluster

AUTO = {"recovery": "auto"}
STOPS = 20

_WINDOW_SECONDS = 30 * 60
_FAULTS = "crash@310 hang@730"
_DRAIN_AFTER_SECONDS = 21 * 60
_PATIENCE_SECONDS = 300
# A real job does not share its cores with another, so the two never start at the same time.
_APART_SECONDS = 60
_SHORT = {"STEPS": 150, "STEP_SECONDS": 0.1}

_Stop = Callable[[Cluster, StockJob], None]


def steps_lost() -> Figures:
    """Suspends one job twenty times, and then drains one of its pods as often."""
    with _stage() as (cluster, folder):
        job = _submit(cluster, StockJob("j", folder), AUTO, STEP_SECONDS=0.2)
        lost = _lost_at(cluster, job, [_suspend_and_resume] * STOPS + [_drain] * STOPS)
    return {
        f"{name}_{figure}": value
        for name, each in (("suspend", lost[:STOPS]), ("drain", lost[STOPS:]))
        for figure, value in (("good", sum(n <= 1 for n in each)), ("most", max(each)))
    }


def same_weights() -> Figures:
    """1 for each job whose weights after three stops are those of an unbroken run."""
    stops, found = (_suspend_and_resume, _drain, _restart), {}
    with _stage() as (cluster, folder):
        for name, script in (("trainer", TRAINER), ("lightning", LIGHTNING)):
            unbroken = _submit(
                cluster, StockJob(f"{name}-whole", folder / name, script), {}, **_SHORT
            )
            expected = _weights_of(cluster, unbroken)
            for variant in (name, "trainjob")[: 1 + (script is TRAINER)]:
                job = StockJob(variant, folder / f"{variant}-stopped", script, variant != name)
                lost = _lost_at(cluster, _submit(cluster, job, AUTO, **_SHORT), stops)
                found[variant] = float(_weights_of(cluster, job) == expected)
                found[f"{variant}_lost"] = max(lost)
    return found


def useful_share() -> Figures:
    """The share of a job's first 30 minutes that went into steps which it did not have to repeat.

    The job without an annotation runs beside the other. Its script resumes by itself.
    """
    with _stage() as (cluster, folder):
        began = time.time()
        auto = _submit(cluster, StockJob("auto", folder / "auto"), AUTO, FAULTS=_FAULTS)
        time.sleep(_APART_SECONDS)
        later = time.time()
        none = StockJob("none", folder / "none")
        _submit(cluster, none, {}, FAULTS=_FAULTS, RESUMES_ITSELF=1)
        time.sleep(began + _DRAIN_AFTER_SECONDS - time.time())
        _drain(cluster, auto)
        time.sleep(_APART_SECONDS)
        _drain(cluster, none)
        time.sleep(later + _WINDOW_SECONDS - time.time())
        if len(auto.starts()) != 4:
            raise RuntimeError(f"three faults led to {len(auto.starts())} starts of the script")
        print(_trainwarden(cluster, "explain", auto.name), file=sys.stderr)
        return {"auto": _share(auto, began), "none": _share(none, later)}


def _share(job: StockJob, submitted_at: float) -> float:
    """A step's time is the median of those around it, which leaves out any pause for a save."""
    seconds: dict[int, float] = {}
    for ends in job.starts():
        steps = [step for step, at in ends.items() if at <= submitted_at + _WINDOW_SECONDS]
        gaps = [later - earlier for earlier, later in pairwise(ends.values())]
        if steps and gaps:
            seconds = {step: each for step, each in seconds.items() if step < steps[0]}
            seconds |= {step: median(gaps[max(n - 5, 0) : n + 5]) for n, step in enumerate(steps)}
    return 100 * sum(seconds.values()) / _WINDOW_SECONDS


def _lost_at(cluster: Cluster, job: StockJob, stops: Sequence[_Stop]) -> list[int]:
    """Each stop comes at a random moment of the training."""

    def wait_for_start(number: int) -> None:
        until(lambda: len(job.starts()) > number, _PATIENCE_SECONDS)

    for number, stop in enumerate(stops):
        wait_for_start(number)
        time.sleep(random.uniform(0, 1.5))
        stop(cluster, job)
    wait_for_start(len(stops))
    return [max(before) + 1 - min(after) for before, after in pairwise(job.starts())]


def _weights_of(cluster: Cluster, job: StockJob) -> str:
    _trainwarden(cluster, "wait", job.name, f"--timeout={_PATIENCE_SECONDS}s")
    # A script that was stopped must never have run on to its end.
    [digest] = job.published()
    return digest


def _suspend_and_resume(cluster: Cluster, job: StockJob) -> None:
    _trainwarden(cluster, "suspend", job.name)
    until(lambda: not _pods_of(cluster, job), _PATIENCE_SECONDS)
    _trainwarden(cluster, "resume", job.name)


def _restart(cluster: Cluster, job: StockJob) -> None:
    _trainwarden(cluster, "restart", job.name)


def _drain(cluster: Cluster, job: StockJob) -> None:
    """Evicts one pod, as `kubectl drain` does. Each rank has its turn."""
    name = _pods_of(cluster, job)[len(job.starts()) % RANKS]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/default/pods/{name}/eviction"
    cluster.kubectl("create", f"--raw={path}", "-f=-", stdin=json.dumps(eviction))


def _pods_of(cluster: Cluster, job: StockJob) -> list[str]:
    pods = cluster.get("pods", f"--selector=training.kubeflow.org/job-name={job.name}")["items"]
    return sorted(each["metadata"]["name"] for each in pods)


def _submit(
    cluster: Cluster, job: StockJob, annotations: Mapping[str, str], **variables: object
) -> StockJob:
    for document in job.documents(annotations, **variables):
        cluster.kubectl("create", "-f=-", stdin=json.dumps(document))
    return job


def _trainwarden(cluster: Cluster, *arguments: str) -> str:
    command = [sys.executable, "-mtrainwarden", *arguments, f"--kubeconfig={cluster.kubeconfig}"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def _stage() -> Iterator[tuple[Cluster, Path]]:
    with TemporaryDirectory() as folder, real_cluster("transformers") as cluster:
        yield cluster, Path(folder)
