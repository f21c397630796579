"""setup.cfg lists what the source has and needs. An editable install would hide an omission."""

import ast
import configparser
import sys
from importlib.metadata import packages_distributions

import click
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.cli import COMMAND, trainwarden
from tests.support.jobs import ROOT
from trainwarden.cli import main

_NOT_SHIPPED = {"bench", "build", "hack", "tests"}


def option(name, section="options"):
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    return config[section][name].strip().splitlines()


def sources():
    tops = (top for top in ROOT.glob("[a-z]*/") if top.name not in _NOT_SHIPPED)
    return [path for top in tops for path in top.rglob("*.py")]


def folder_of(package):
    for mapping in sorted(option("package_dir"), key=len, reverse=True):
        prefix, folder = mapping.split(" = ")
        if f"{package}.".startswith(f"{prefix}."):
            return ROOT.joinpath(folder, *package.removeprefix(prefix).split("."))
    return ROOT.joinpath(*package.split("."))


def test_every_folder_of_source_is_a_listed_package():
    assert {path.parent for path in sources()} == set(map(folder_of, option("packages")))


def test_every_imported_library_is_a_requirement():
    imported = set()
    for path in sources():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    # In a pod, the agent's files import each other from one folder.
    agent = {path.stem for path in folder_of("controller.agent").glob("*.py")}
    libraries = imported - sys.stdlib_module_names - set(option("packages")) - agent

    distributions = packages_distributions()
    needed = {canonicalize_name(distributions[library][0]) for library in libraries}
    listed = option("install_requires") + option("local", "options.extras_require")
    required = {canonicalize_name(Requirement(line).name) for line in listed}
    assert needed == required


def test_help_imports_nothing_heavy():
    result = trainwarden("--help", command=COMMAND, PYTHONPROFILEIMPORTTIME=1)

    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "demo" in result.stdout and "click" in imported
    heavy = {"cryptography", "kubernetes", "localcluster", "prometheus_client", "rich", "yaml"}
    assert not imported & heavy


@pytest.mark.parametrize("name", main.commands)
def test_every_listed_command_can_be_imported(name):
    _, command, _ = main.resolve_command(click.Context(main), [name])

    assert command.name == name
    assert command.callback is not None


_WITHOUT_RATTLER = """
import sys
sys.modules["rattler"] = None
import controller.webhook.server, trainwarden.run.serve
from trainwarden.cli import main
main()
"""


@pytest.mark.parametrize("command", ["sandbox", "demo"])
def test_without_the_extra_the_controller_loads_and_a_sandbox_says_how_to_get_it(command):
    result = trainwarden(command, command=(sys.executable, "-c", _WITHOUT_RATTLER))

    assert result.stderr.startswith("Error: a local cluster needs the extra `local`")
    assert "pip install '.[local]'" in result.stderr
    assert result.returncode == 1
