"""The last release, taken from git and run by this interpreter."""

import atexit
import compileall
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import yaml

from tests.support.cli import trainwarden
from tests.support.controller import GROUP, as_list
from tests.support.jobs import ROOT
from tests.support.tiers import cannot_run

COMMIT = "5fd89259fd1bcf0e4e9e66266403cb7389ea1340"
# On a launcher's Job, the release recorded how much of the job's limits earlier Jobs had spent.
LAUNCHER_LIMITS = {"trainwarden.io/spent-retries", "trainwarden.io/spent-seconds"}


@cache
def folder():
    """Its files. A shallow clone or a source archive does not have them."""
    try:
        archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True)
    except FileNotFoundError:
        cannot_run("upgrade", "git is not installed")
    if archive.returncode:
        cannot_run(
            "upgrade",
            f"this checkout lacks the released commit {COMMIT[:7]}; try `git fetch --unshallow` "
            f"({archive.stderr.decode().strip()})",
        )
    path = Path(tempfile.mkdtemp(prefix="trainwarden-release-"))
    atexit.register(shutil.rmtree, path)
    subprocess.run(["tar", "-x"], cwd=path, input=archive.stdout, check=True)
    for package in ("cmd", "controller", "informers", "workqueue"):
        compileall.compile_dir(path / package, quiet=1)
    return path


@cache
def python():
    """A command that imports the release in place of this checkout."""
    # -P keeps the working folder, which is this checkout, off the path.
    command = ("env", f"PYTHONPATH={folder()}:{folder() / 'cmd'}", sys.executable, "-P")
    # Otherwise every comparison with the release would pass.
    where = "import controller, trainwarden; print(controller.__file__, trainwarden.__file__)"
    assert subprocess.check_output([*command, "-c", where], text=True).count(str(folder())) == 2
    return command


def command():
    """Its `trainwarden`."""
    return (*python(), "-m", "trainwarden")


def install(cluster, *flags):
    """Applies its manifests but for the Deployment, and gives its rights to test controllers."""
    printed = trainwarden("manifests", *flags, command=command())
    assert printed.returncode == 0, printed.stderr
    crds, others = [], []
    for each in yaml.load_all(printed.stdout, yaml.CSafeLoader):
        if "subjects" in each:
            each["subjects"] = [{"kind": "Group", "name": GROUP}]
        if each["kind"] != "Deployment":
            (crds if each["kind"] == "CustomResourceDefinition" else others).append(each)
    cluster.install_crds(as_list(crds))
    cluster.kubectl("apply", "-f=-", stdin=as_list(others))


def without_retries_of_launcher(child):
    """The release let a launcher's Job retry it. Now each try gets a Job of its own."""
    if child["kind"] == "Job":
        del child["spec"]["backoffLimit"], child["spec"]["template"]["spec"]["restartPolicy"]
        for annotation in LAUNCHER_LIMITS:
            child["metadata"].get("annotations", {}).pop(annotation, None)
    return child
