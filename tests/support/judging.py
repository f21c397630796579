"""Builds jobs as other operators leave them, on explicit times, and judges them with no cluster."""

import re
from dataclasses import replace as evolve

import msgspec
from msgspec.structs import replace

from controller.api.objects import Labels, OwnerReference
from controller.logs.errors.report import read_log
from controller.views.job_view import job_view
from controller.views.others.clues import Clues, ObjectEvent
from controller.views.others.judgement import judge
from tests.support import trainjobs
from tests.support.observations import NOW, UID, parsed, stamp
from tests.support.other_operators import MANAGER, conditions_of, jobset_labels

CREATED = -1000


def _metadata(document, writers):
    managers = [{"manager": each, "subresource": "status"} for each in writers]
    more = {"uid": UID, "creationTimestamp": stamp(CREATED), "managedFields": managers}
    return document | {"metadata": document["metadata"] | more}


def theirs(document, *conditions, ended=-5, writers=(MANAGER,), **status):
    """A job of kubeflow.org. Without conditions, it has no status."""
    if not conditions:
        return parsed(_metadata(document, ()))
    entries = conditions_of(document["kind"], "Created", *conditions, at=stamp(CREATED))
    if entries[-1]["type"] in ("Succeeded", "Failed"):
        status["completionTime"] = entries[-1]["lastTransitionTime"] = stamp(ended)
    status |= {"conditions": entries, "startTime": stamp(CREATED)}
    return parsed(_metadata(document, writers), status=status)


def trainers(jobs_status, *conditions, runtime=None, ended=-5, **spec):
    """A TrainJob. Without `runtime`, the user may not read that."""
    status = {"jobsStatus": jobs_status}
    status["conditions"] = conditions_of("TrainJob", *conditions, at=stamp(ended))
    document = trainjobs.trainjob(runtime="r" if runtime else "unreadable", **spec)
    document = _metadata(document, [MANAGER]) | {"status": status}
    return trainjobs.merged(runtime or trainjobs.runtime(), document)


def of_job(pod, job_name, **labels):
    """The pod as a batch Job's."""
    owner = OwnerReference("Job", job_name, f"uid-of-{job_name}", controller=True)
    marks = msgspec.convert(labels, Labels)
    return replace(pod, metadata=replace(pod.metadata, owner_references=(owner,), labels=marks))


def of_jobset(pod, restarts=0, **options):
    """The pod's name is as in `j-node-0-1-abcde`."""
    job_name, group, index = re.fullmatch(r"(j-(.+)-0)-(\d+)-\w+", pod.name).groups()
    marks = jobset_labels("j", group, restarts, **options)
    return of_job(pod, job_name, **marks, **{"batch.kubernetes.io/job-completion-index": index})


def event(reason, message, *, about=("PyTorchJob", "j", UID), when=-20, type_="Warning"):
    document = {
        "metadata": {"name": "event"},
        "involvedObject": dict(zip(("kind", "name", "uid"), about, strict=True)),
        "type": type_,
        "reason": reason,
        "message": message,
        "firstTimestamp": stamp(when),
        "lastTimestamp": stamp(when),
    }
    return msgspec.convert(document, ObjectEvent)


def settled(job, pods, *, logs={}, events=(), now=NOW, **clues):  # noqa: B006
    """Answers the judgement's questions until it has no more. Only what it asks for is given.

    `logs` has each pod's text. `events` is None for a user who may not list them.
    """
    clues = Clues(events=None if events is None else {}, has_asked_kueue=True, **clues)
    while questions := (found := judge(job, pods, now, clues)).questions.beyond(clues):
        reports = {
            each: read_log(_stamped(logs[each.pod]), exit_code=each.exit_code)
            if each.pod in logs
            else None
            for each in questions.logs
        }
        about = {n: [e for e in events if e.involved_object.name == n] for n in questions.events}
        clues = evolve(clues, logs=clues.logs | reports)
        clues = evolve(clues, events=clues.events | about) if about else clues
    return found.job


def explained(job, pods, **clues):
    return job_view(settled(job, pods, **clues), pods, NOW)


def _stamped(text):
    return "".join(f"{stamp(-30)} {line}\n" for line in text.splitlines()).encode()
