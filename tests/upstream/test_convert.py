"""Kubeflow's examples, and ours, convert to objects that Trainer's own CRDs accept."""

import copy
import json
import tempfile

import pytest

from tests.support.jobs import ROOT, mpi, pytorch, recovering, role
from tests.support.tiers import cannot_run
from tests.support.upstream import FOLDER, load
from trainwarden.convert.manifest import Conversion
from trainwarden.validate.files import InputFile
from trainwarden.validate.rendering import to_yaml

# By a part of the file's name, the field that is blamed.
REFUSED = {
    "_mxnet_": "kind",
    "_paddlepaddle_": "kind",
    "_tensorflow_": "kind",
    "pi-intel": "spec.mpiImplementation",
    "mnist-elastic": "spec.mpiReplicaSpecs.Launcher.template.spec.containers[0].args",
}
OURS = ("pytorch-*", "mpi-*", "jax-*", "xgboost-*")
# Where another letter at the end would only make the job invalid.
OTHER_CHOICES = {"Running": "All", "OnFailure": "Never", "Never": "OnFailure", "ExitCode": "Always"}


@pytest.fixture(scope="module")
def examples():
    if not (paths := sorted((FOLDER / "examples").glob("*.yaml"))):
        cannot_run("upstream", f"{FOLDER} does not hold upstream's examples")
    return paths


def blamed(path):
    return [field for part, field in REFUSED.items() if part in path.name]


def convert(document, gang_scheduler=""):
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(document, file)
        file.flush()
        return Conversion(InputFile(file.name), gang_scheduler)


def another(value):
    """A value that is valid too, wherever that is easy."""
    if isinstance(value, int):
        return value + 1
    return OTHER_CHOICES.get(value) or (f"1{value}" if value[0].isdigit() else f"{value}x")


def with_one_value_changed(document):
    """Yields the path of each value, and a copy of the document in which it is another."""

    def visit(parent, path):
        for key, value in parent.items() if isinstance(parent, dict) else enumerate(parent):
            inner = f"{path}[{key}]" if isinstance(key, int) else f"{path}.{key}".lstrip(".")
            if isinstance(value, dict | list):
                yield from visit(value, inner)
            elif value is not None:
                parent[key] = another(value)
                yield inner, changed
                parent[key] = value

    changed = copy.deepcopy(document)
    return visit(changed, "")


def test_each_example_converts_or_is_refused_for_a_named_field(examples):
    for path in examples:
        result = Conversion(InputFile(str(path)))
        errors = [each.path for each in result.issues if each.severity == "error"]
        kinds = [each["kind"] for each in result.objects]

        assert errors == blamed(path), path.name
        assert kinds == ([] if errors else ["TrainingRuntime", "TrainJob"]), path.name
        assert all(each.line > 0 for each in result.issues), path.name


def test_every_value_of_every_example_reaches_the_output_or_is_named(examples):
    silent, tried = [], 0
    for file in (path for path in examples if not blamed(path)):
        before = convert(load(file))
        for path, changed in with_one_value_changed(load(file)):
            after, tried = convert(changed), tried + 1
            # The Worker's arguments are named as one list.
            is_named = any(f.path in (path, path.rpartition("[")[0]) for f in after.issues)
            is_renamed = path.endswith(".containers[0].name")
            if after == before and not is_named and not is_renamed:
                silent.append(f"{file.name}: {path}")

    assert tried > 400
    assert silent == []


def unusual_jobs():
    """What no example has, and the CRDs are stricter about than a pod is."""
    container = {
        "env": [{"name": name, "value": "y"} for name in ("A", "A", "RANK")],
        "resources": {"requests": {"cpu": 0.5}},
        "args": ["1e3"] * 200,
    }
    sidecars = [{"name": "board", "image": "b", "resources": {"limits": {"cpu": 0.1}}}]
    volumes = [{"name": "v", "emptyDir": {"sizeLimit": 1.5}}]
    master = role(1, "ExitCode", container=container, sidecars=sidecars, volumes=volumes)
    policy = {
        "activeDeadlineSeconds": 0,
        "ttlSecondsAfterFinished": 0,
        "suspend": True,
        "managedBy": "kueue.x-k8s.io/multikueue",
        "schedulingPolicy": {"queue": "q", "scheduleTimeoutSeconds": 5},
    }
    yield pytorch(roles={"Master": master}, policy=policy)
    waiting = mpi(runLauncherAsWorker=True, launcherCreationPolicy="WaitForWorkersReady")
    yield recovering(waiting, failure_policy=[{"action": "Count", "onRoles": ["Worker"]}])
    yield mpi(roles={"Launcher": role()})


def test_the_api_server_accepts_the_output_under_trainers_crds(cluster, crds, examples):
    crds.use("kubeflow", trainer="kubeflow")
    ours = [path for pattern in OURS for path in (ROOT / "examples").glob(f"{pattern}.yaml")]
    results = [Conversion(InputFile(str(p))) for p in (*examples, *ours) if not blamed(p)]
    results += [convert(job, gang) for job in unusual_jobs() for gang in ("", "volcano", "other")]
    assert all(result.objects for result in results)
    objects = [each for result in results for each in result.objects]
    for each in objects:
        each["metadata"].pop("namespace", None)

    flags = ("--dry-run=server", "--validate=strict", "-o=name", "-f=-")
    accepted = cluster.kubectl("create", *flags, stdin=to_yaml(objects))

    assert len(accepted.stdout.split()) == len(objects)
    assert accepted.stderr == ""
