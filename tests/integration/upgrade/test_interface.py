"""What the last release made public is still there. These need no cluster."""

import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import release
from tests.support.cli import COMMAND, environment, trainwarden
from tests.support.jobs import ROOT
from tests.support.superset import lost

HERE = Path(__file__).parent


def facts(python, *arguments):
    command = [*python, HERE / "interface.py", *arguments]
    return set(subprocess.check_output(command, env=environment(), text=True).splitlines())


def breaking_changes(*arguments):
    """What is no longer offered, and what is newly required by something that was released."""
    released, present = facts(release.python(), *arguments), facts([sys.executable], *arguments)
    assert released
    gone = [f"no longer: {fact}" for fact in released - present if " requires " not in fact]
    demands = [fact for fact in present - released if fact.split(" requires ")[0] in released]
    return sorted(gone + demands)


def released_page(name):
    return (release.folder() / "docs" / name).read_text()


def test_every_listed_command_and_flag_exists():
    listed = yaml.safe_load((HERE / "commands.yaml").read_text())
    wanted = {f"{command} {flag}" for command, flags in listed.items() for flag in flags.split()}

    assert sorted(wanted - facts([sys.executable], "commands")) == []


def test_flags_keep_their_defaults_choices_and_variables():
    changes = [each for each in breaking_changes("commands") if "manifests --no-crds" not in each]

    assert [change.split()[3] for change in changes] == [
        "--replicas",  # Still 1, but `install` must tell that from a flag that was left out.
        "--mpi-kubectl-delivery-image",  # It was corrected to training-operator's.
    ]


def test_the_libraries_and_every_documented_import_keep_their_members_and_parameters():
    pages = released_page("libraries.md") + released_page("local-cluster.md")
    imported = [
        f"{module}.{name}"
        for module, names in re.findall(r"^from (\S+) import (.+)$", pages, re.MULTILINE)
        for name in names.split(", ")
    ]
    assert {"controller.kube.source.ApiSource", "localcluster.Cluster"} <= set(imported)
    in_prose = ("ClusterError", "Image", "Unavailable", "why_no_real_node")
    mentioned = [f"localcluster.{name}" for name in in_prose]

    assert breaking_changes("names", "workqueue", "informers", *imported, *mentioned) == []


def test_no_reason_or_annotation_is_renamed():
    """Other tests show when each is used, and would be renamed along with it."""
    reasons = re.findall(r"^\| `([A-Z]\w+)` \|", released_page("lifecycle.md"), re.MULTILINE)
    assert {"InvalidSpec", "PodNotStarted"} <= set(reasons)
    event_reasons = ("ExitedWithCode", "ForceDeletedPod", "SuccessfulDeleteJob")
    annotations = {
        text
        for text in string_literals(release.folder())
        if re.fullmatch(r"trainwarden\.io/[a-z-]+|TRAINWARDEN_\w+", text)
    }
    assert {"trainwarden.io/sidecar-grace", "TRAINWARDEN_ATTEMPT"} <= annotations

    assert sorted({*reasons, *event_reasons, *annotations} - string_literals(ROOT)) == []


def string_literals(root):
    return {
        node.value
        for path in (root / "controller").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    }


def test_the_charts_values_and_the_folders_under_deploy_remain():
    def public(root):
        deploy = root / "deploy"
        return {
            "values": yaml.safe_load((deploy / "chart/values.yaml").read_text()),
            "folders": {str(path.parent.relative_to(deploy)): True for path in deploy.rglob("*.*")},
        }

    # Both mean the default image. Helm warns if a user's map replaces a string.
    harmless = [".values.image was '', and is None"]
    assert lost(public(release.folder()), public(ROOT)) == harmless


@pytest.mark.parametrize("version", ["v2beta1", "v1"])
def test_the_crds_keep_every_field(version):
    def crds(command):
        printed = trainwarden("manifests", "--crds", f"--mpijob-version={version}", command=command)
        documents = yaml.load_all(printed.stdout, yaml.CSafeLoader)
        return {each["metadata"]["name"]: each["spec"] for each in documents}

    released = crds(release.command())
    assert len(released) == 7
    assert lost(released, crds(COMMAND), ignoring=["description"]) == []


def test_the_released_examples_get_the_same_children():
    def rendered(command):
        examples = release.folder() / "examples"
        result = trainwarden("validate", "--render", "-ojson", examples, command=command)
        text = re.sub(r'"[^"]*/kubectl-delivery:[^"]*"', '"<corrected image>"', result.stdout)
        return {"exit code": result.returncode, **json.loads(text)}

    released = rendered(release.command())
    assert "TF_CONFIG" in json.dumps(released)
    assert lost(released, rendered(COMMAND), ignoring=["message"]) == []
