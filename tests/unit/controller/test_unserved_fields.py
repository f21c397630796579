"""Wherever another release's CRD stores a field, it reaches the parsed job or gets a warning."""

import json
from copy import deepcopy

import msgspec
import pytest

from controller.api.job import JobObject
from controller.api.schema import UnservedField
from controller.kinds import KINDS
from controller.settings import JobSettings
from tests.support.jobs import role
from tests.support.trainjobs import merged, mpi_runtime, patch, trainjob

NOVEL = "novelty"
POD = {"containers": [{"name": "node"}], "nodeSelector": {"a": "b"}}


def with_a_novel_field(document):
    """One copy for each object in the spec."""

    def objects(value):
        if isinstance(value, dict):
            yield value
        inner = value.values() if isinstance(value, dict) else value
        for item in inner if isinstance(value, dict | list) else ():
            yield from objects(item)

    for index in range(len(list(objects(document["spec"])))):
        copy = deepcopy(document)
        list(objects(copy["spec"]))[index][NOVEL] = "1"
        yield copy


def assert_not_lost(job):
    kept = json.dumps([job.spec, [each.template for each in job.roles.values()]])
    said = [each.path for each in (*job.faults, *job.kind.warnings(job))]
    assert NOVEL in kept or any(path.endswith(NOVEL) for path in said)


@pytest.mark.parametrize("kind_class", KINDS)
def test_no_field_of_a_job_is_lost_in_silence(kind_class):
    kind = kind_class(JobSettings())
    specs = {rule.name: deepcopy(role()) for rule in kind.role_rules if rule.name != "Chief"}
    for each in specs.values():
        each["template"]["spec"]["containers"][0]["name"] = kind.main_container or "main"
    spec = {kind.replica_specs_field: specs, "runPolicy": {"schedulingPolicy": {}}}

    def parsed(document):
        return kind.parse(msgspec.json.decode(json.dumps(document), type=JobObject))

    whole = {"metadata": {"name": "j", "namespace": "ns", "uid": "u"}, "spec": spec}
    assert not parsed(whole).faults
    for document in with_a_novel_field(whole):
        assert_not_lost(parsed(document))


def test_no_field_of_a_trainjob_or_its_runtime_is_lost_in_silence():
    job = trainjob(
        trainer={"env": [{"name": "A"}]},
        runtimePatches=[patch(**POD)],
        podTemplateOverrides=[{"targetJobs": [{"name": "node"}], "spec": POD}],
    )
    for document in with_a_novel_field(job):
        assert_not_lost(merged(mpi_runtime(), document))
    # A replicated job's labels are a map, whose keys are no fields.
    template = mpi_runtime(gang={"coscheduling": {}})
    del template["spec"]["template"]["spec"]["replicatedJobs"][1]["template"]["metadata"]
    for document in with_a_novel_field(template):
        assert_not_lost(merged(document))


def test_the_warning_suggests_a_field_that_is_served():
    job = merged(mpi_runtime(), podSpecOverrides=[{"nodeSelector": {"a": "b"}}])

    [warning] = job.kind.warnings(job)

    assert (type(warning), warning.path) == (UnservedField, "spec.podSpecOverrides")
    assert warning.problem.endswith("did you mean podTemplateOverrides?")
