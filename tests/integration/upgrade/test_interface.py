"""What the last release made public is still there. These need no cluster."""

import ast
import json
import re
from pathlib import Path

import click
import pytest
import yaml

from tests.support import release
from tests.support.cli import COMMAND, trainwarden
from tests.support.jobs import ROOT
from tests.support.superset import lost
from trainwarden.cli import main

HERE = Path(__file__).parent
AGENT_FILES = [path.name for path in (ROOT / "controller/agent").iterdir()]


def released_page(name):
    return (release.folder() / "docs" / name).read_text()


def present_flags():
    root = click.Context(main, **main.context_settings)
    commands = {name: main.resolve_command(root, [name])[1] for name in main.commands}
    for name, command in {"trainwarden": main, **commands}.items():
        # click keeps the help option of a command's first use, which may have had no parent.
        helps = command.get_help_option_names(click.Context(command, parent=root))
        yield from (f"{name} {flag}" for flag in helps)
        parameters = command.params
        arguments = [each for each in parameters if isinstance(each, click.Argument)]
        yield from (f"{name} argument-{number + 1}" for number in range(len(arguments)))
        for each in parameters:
            yield from (f"{name} {flag}" for flag in (*each.opts, *each.secondary_opts))


def test_every_listed_command_and_flag_exists():
    listed = yaml.safe_load((HERE / "commands.yaml").read_text())
    wanted = {f"{command} {flag}" for command, flags in listed.items() for flag in flags.split()}

    assert sorted(wanted - set(present_flags())) == []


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
    annotations -= release.LAUNCHER_LIMITS  # That Job has no limits of its own any more.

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

    # The base has no Namespace any more, so no overlay has to take it out.
    needless = [".folders.components/existing-namespace is gone"]
    assert lost(public(release.folder()), public(ROOT)) == needless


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
        # The agent's ConfigMap is named after its files, which each release may change.
        text = re.sub(r"-agent-[0-9a-f]{10}", "-agent", result.stdout)
        report = json.loads(text)
        children = list(map(release.without_retries_of_launcher, report["children"]))
        return {"exit code": result.returncode, **report, "children": children}

    released = rendered(release.command())
    assert "TF_CONFIG" in json.dumps(released)
    assert lost(released, rendered(COMMAND), ignoring=["message", *AGENT_FILES]) == []
