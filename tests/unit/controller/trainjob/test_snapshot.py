"""Edits of a TrainJob that Trainer's CRD admits, judged against the job's snapshot."""

import pytest

from controller.api import labels
from controller.api.objects import ConfigMap, Metadata, OwnerReference
from controller.api.roles import ReplicaIndexes
from controller.kube.resources import CONFIG_MAPS
from tests.support.mutations import cached
from tests.support.trainjobs import KUEUE, merged, patch, runtime, trainjob

ADMITTED = {"runtimePatches": [patch(KUEUE)]}


def edited(before, after, queue="q", keys=None):
    """The job with the spec `after`, whose snapshot was taken of `before` and has only `keys`."""
    old = merged(runtime(), **before)
    taken = next(each for each in old.kind.attachments(old, ReplicaIndexes()) if each.is_source)
    data = {key: text for key, text in taken.initial["data"].items() if key in (keys or [key])}
    owner = OwnerReference(uid="u", controller=True)
    snapshot = ConfigMap(Metadata(taken.name, owner_references=(owner,)), data)
    document = trainjob(**after)
    document["metadata"] |= {"uid": "u", "labels": {labels.KUEUE_QUEUE: queue}}
    return old.kind.parse(
        cached(document), lambda resource, _: snapshot if resource == CONFIG_MAPS else None
    )


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({}, {"trainer": {}}, "spec.trainer: cannot be added once the job exists"),
        ({"trainer": {}}, {}, "spec.trainer: cannot be removed once the job exists"),
        ({"trainer": {}}, {"trainer": 1}, "spec.trainer: must be an object"),
        (ADMITTED, {}, "spec.runtimePatches: has lost Kueue's entry"),
    ],
)
def test_one_bad_edit_is_one_fault(before, after, expected):
    (fault,) = edited(before, after).faults

    assert str(fault).startswith(expected)


def test_an_added_field_has_no_effect():
    assert edited({}, {"trainer": {"numNodes": 5}}).total_replicas == 2


def test_kueues_entry_matters_only_while_the_job_runs_in_a_queue():
    assert edited(ADMITTED, ADMITTED).faults == ()
    assert edited(ADMITTED, {"suspend": True}).faults == ()
    assert edited(ADMITTED, {}, queue="").faults == ()


def test_trainers_own_snapshot_records_nothing_to_compare_with():
    assert edited(ADMITTED, {"trainer": {}}, keys=["runtime"]).faults == ()
