"""A wheel built from the tracked files works far from the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from controller.install.manifests import render
from tests.support.cli import NO_LISTENERS, environment, trainwarden
from tests.support.controller import GROUP
from tests.support.jobs import ROOT, pytorch


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


def copy_tracked_files(target):
    names = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The command, in an environment that has the wheel and borrows our dependencies."""
    source, wheels, prefix = map(tmp_path_factory.mktemp, ("source", "wheels", "venv"))
    copy_tracked_files(source)
    pip("wheel", "--no-index", "--no-deps", "--no-build-isolation", f"-w{wheels}", source)
    shutil.rmtree(source)
    venv.create(prefix, symlinks=True)
    pip(f"--python={prefix}", "install", "--no-index", "--no-deps", *wheels.iterdir())
    # A folder named in a .pth file has its own ones ignored, and so the editable install too.
    packages = sysconfig.get_path("purelib", "venv", {"base": prefix})
    Path(packages, "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return [prefix / "bin" / "trainwarden"]


def test_manifests(installed, tmp_path):
    result = trainwarden("manifests", "--crds", command=installed, cwd=tmp_path)

    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines() == render(crds_only=True).splitlines()


def test_the_web_pages_files(installed, tmp_path, cluster, api):
    api.create(pytorch())
    flags = f"--namespace={api.namespace}", f"--kubeconfig={cluster.kubeconfig}"

    result = trainwarden("explain", "j", "--html", *flags, command=installed, cwd=tmp_path)

    assert result.returncode == 0, result.stderr
    assert 'id="verdict"' in result.stdout and "color-scheme" in result.stdout


def test_run(installed, tmp_path, cluster, api):
    command = [*installed, "run", f"--namespace={api.namespace}", *NO_LISTENERS]
    variables = environment(KUBECONFIG=cluster.kubeconfig_for("from-a-wheel", [GROUP]))
    with subprocess.Popen(command, cwd=tmp_path, env=variables) as controller:
        try:
            api.wait_for(api.create(pytorch()), "Running")
        finally:
            controller.terminate()
    assert controller.returncode == 0


@pytest.mark.alone
@pytest.mark.usefixtures("kubectl_path")  # For its verdict on whether this tier can run.
def test_demo(installed, tmp_path):
    result = trainwarden("demo", "--simulated", command=installed, cwd=tmp_path)

    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    for expected in (
        "--simulated was given",
        "nothing is executed",
        "PyTorchJob pytorch-ddp succeeded",
        "MPIJob mpi-pi succeeded",
        'volumeMounts[0].name: Not found: "dataset"',
        "didn't match Pod's node affinity/selector",
    ):
        assert expected in result.stdout
    assert result.stdout.replace("\n", "").isprintable()
    assert not list(tmp_path.iterdir())
