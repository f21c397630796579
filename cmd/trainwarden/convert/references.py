"""Finds text that names something which the old job has and its TrainJob does not."""

import re
from collections.abc import Iterator
from typing import Any

from controller.api import labels
from controller.api.job import Job
from controller.api.schema import Fault
from controller.kinds.mpi import DISCOVERY_SCRIPT
from trainwarden.convert.layout import LAUNCHER, NODE
from trainwarden.convert.source import walk

JOB_NAME_LABEL = "jobset.sigs.k8s.io/jobset-name"
INDEX_KEY = "batch.kubernetes.io/job-completion-index"
_ROLE_LABEL = "jobset.sigs.k8s.io/replicatedjob-name"
_NEW_LABELS = {
    labels.JOB_NAME: JOB_NAME_LABEL,
    labels.JOB_ROLE: _ROLE_LABEL,
    labels.REPLICA_TYPE: _ROLE_LABEL,
    labels.REPLICA_INDEX: INDEX_KEY,
    labels.OPERATOR_NAME: JOB_NAME_LABEL,
}


def host_name(job_name: str, index: int | str, replicated_job: str = NODE) -> str:
    return f"{job_name}-{replicated_job}-0-{index}.{job_name}"


def stale_references(job: Job, value: Any, path: str) -> Iterator[Fault]:
    for place, key, item in walk(value, path):
        # A selector has the label as its key.
        text = f"{key} {item}" if isinstance(item, str) else str(key)
        yield from (Fault(place, problem) for problem in _problems(job, text))


def _problems(job: Job, text: str) -> Iterator[str]:
    for old, new in _NEW_LABELS.items():
        if old in text:
            yield f"names the label {old}, which a TrainJob's pods lack; the nearest is {new}"
    # An index may be a variable, as in `job-worker-$i`.
    hosts = rf"(?<![\w-]){job.name}-(?:(master|worker)-(\d+\b|(?=[${{%]))|launcher(?![\w-]))"
    if found := re.search(hosts, text):
        first = job.replicas("Master") if found[1] == "worker" else 0
        index = first + int(found[2][:9]) if found[2] else "<index>"
        new = host_name(job.name, index) if found[1] else host_name(job.name, 0, LAUNCHER)
        yield f"names {found[0]}; that pod's host name becomes {new}"
    if DISCOVERY_SCRIPT in text and "Launcher" in job.roles:
        yield f"names {DISCOVERY_SCRIPT}, which a TrainJob does not provide"
