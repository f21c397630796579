"""`trainwarden validate` on TrainJobs, whose runtimes are in the same files or in the cluster."""

import json

import pytest
import yaml

from tests.support.trainjobs import runtime, trainer, trainjob, with_initializer

pytestmark = pytest.mark.quick

MOUNT = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}


def findings(cli, folder, *flags, **files):
    """Each as its file, the text of its line, its severity and its words."""
    for name, document in files.items():
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(document))
    paths = [str(folder / f"{name}.yaml") for name in files]
    result = cli("validate", "-ojson", *flags, *paths)
    found = json.loads(result.stdout)["findings"]
    assert result.returncode == any(each["severity"] == "error" for each in found)
    return [
        (
            list(files)[paths.index(each["file"])],
            (folder / each["file"]).read_text().splitlines()[each["line"] - 1].strip(" -"),
            each["severity"],
            each["message"],
        )
        for each in found
    ]


def test_a_runtimes_fault_is_shown_once_at_its_own_line(cli, tmp_path):
    template = runtime(trainer(after={"data": "Complete"}, backofLimit=1))

    found = findings(cli, tmp_path, a=trainjob(), b=trainjob("other"), runtime=template)

    assert [each[:3] for each in found] == [
        ("runtime", "name: data", "error"),
        ("runtime", "backofLimit: 1", "error"),
    ]


def test_a_fault_of_the_merge_is_shown_in_the_job(cli, tmp_path):
    job = trainjob(trainer={"resourcesPerNode": {"requests": {"nvidia.com/gpu": 1}}})

    [found] = findings(cli, tmp_path, job=job, runtime=runtime())

    assert found[:3] == ("job", "resourcesPerNode:", "error")
    assert "must equal the request" in found[3]


def test_the_runtime_comes_from_the_cluster_only_with_server(api, cli, tmp_path):
    [(_, line, severity, words)] = findings(cli, tmp_path, job=trainjob())
    assert (line, severity, "use --server" in words) == ("runtimeRef:", "warning", True)
    [found] = findings(cli, tmp_path, "--server", job=trainjob())
    assert found[3] == "would wait as MissingDependency: TrainingRuntime r does not exist"

    api.create(with_initializer(node={"container": MOUNT}))

    [found] = findings(cli, tmp_path, "--server", job=trainjob())
    assert found == ("job", "runtimeRef:", "error", 'Not found: "data"')
    assert findings(cli, tmp_path, "--server", job=trainjob(), runtime=runtime()) == []
