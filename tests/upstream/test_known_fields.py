"""`validate` knows every field of upstream's CRDs, and ours guard the same quantities."""

import json

import pytest
from click.testing import CliRunner

from controller.api.schema import Quantity
from controller.kinds import KINDS
from controller.kinds.trainjob.names import CLUSTER_RUNTIMES, RUNTIMES, TRAIN_JOBS
from controller.settings import JobSettings
from tests.support.tiers import cannot_run
from tests.support.upstream import FOLDER, load
from trainwarden.cli import main

# Words of the findings that are about a field's name or type. The samples break other rules.
UNKNOWN = ("is not a known field", "must be a string", "must be an integer", "must be a number")
UNKNOWN += ("must be true or false", "must be a list", "must be an object", "must be a quantity")
SAMPLES = {"string": "a", "integer": 1, "number": 1, "boolean": True}


@pytest.fixture(scope="module")
def schemas():
    """Upstream's schema of each kind that we serve."""
    if not FOLDER.is_dir():
        cannot_run("upstream", f"{FOLDER} does not hold upstream's CRDs")
    theirs = {
        (crd["metadata"]["name"], version["name"]): version["schema"]["openAPIV3Schema"]
        for crd in map(load, FOLDER.glob("crds/*-operator/*.yaml"))
        for version in crd["spec"]["versions"]
    }
    found = {kind: theirs.pop((str(kind.resource), kind.resource.version)) for kind in KINDS}
    assert not theirs
    return found


def sample(schema):
    """A value with every field that the schema has."""
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type") == "array":
        return [sample(schema["items"])]
    if schema.get("type") != "object":
        return SAMPLES.get(schema.get("type"), 1)
    if "additionalProperties" in schema:
        return {"Worker": sample(schema["additionalProperties"])}
    return {name: sample(each) for name, each in schema.get("properties", {}).items()}


def places(schema, path=()):
    yield path, schema
    for name, each in schema.get("properties", {}).items():
        yield from places(each, (*path, name))
    for key in ("items", "additionalProperties"):
        if key in schema:
            yield from places(schema[key], (*path, "*"))


def unknown(resource, schema):
    head = {"apiVersion": resource.api_version, "kind": resource.kind}
    document = sample(schema) | head | {"metadata": {"name": "j"}}
    result = CliRunner().invoke(main, ["validate", "-", "-ojson"], input=json.dumps(document))
    report = json.loads(result.stdout)
    # With more findings than this, some would be left out of the report.
    assert (report["skipped"], len(report["findings"]) < 100) == (0, True)
    return [each["path"] for each in report["findings"] if each["message"].startswith(UNKNOWN)]


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_validate_knows_every_field_and_its_type(schemas, kind):
    assert unknown(kind.resource, schemas[kind]) == []


@pytest.mark.parametrize("resource", [TRAIN_JOBS, RUNTIMES, CLUSTER_RUNTIMES], ids=str)
def test_validate_knows_every_field_of_trainers(schemas, resource):
    crd = load(FOLDER / "crds" / "trainer" / f"{resource.group}_{resource.plural}.yaml")
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]

    assert unknown(resource, schema) == []


def test_a_field_that_upstream_adds_would_be_noticed(schemas):
    schema = json.loads(json.dumps(schemas[KINDS[0]]))
    found = dict(places(schema["properties"]["spec"]))
    found["elasticPolicy", "metrics", "*"]["properties"]["novel"] = {"type": "string"}
    found["pytorchReplicaSpecs", "*", "template", "spec"]["properties"]["novel"] = {}

    assert [path.rpartition(".")[2] for path in unknown(KINDS[0].resource, schema)] == ["novel"] * 2


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_our_crd_guards_each_quantity_and_takes_each_choice_of_upstreams(schemas, kind):
    ours = dict(places(kind(JobSettings()).spec_schema.openapi()))
    for path, theirs in places(schemas[kind]["properties"]["spec"]):
        if "pattern" in theirs:
            assert ours[path] == Quantity().openapi(), path
        if "enum" in theirs and "enum" in ours[path]:
            assert set(theirs["enum"]) <= set(ours[path]["enum"]), path
