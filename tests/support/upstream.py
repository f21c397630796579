"""Kubeflow's and the gang schedulers' own files, which are not in this repository."""

from functools import cache

import yaml

from controller.api.job_record import JOB_RECORDS
from controller.install.crds import crd_of_records
from controller.kube.resources import CRDS
from tests.support.controller import as_list
from tests.support.installs import CRD, printed
from tests.support.jobs import ROOT
from tests.support.lifecycle import name_of
from tests.support.waiting import eventually

FOLDER = ROOT.parent / "shared" / "upstream"


@cache
def load(path):
    return yaml.load(path.read_text(), yaml.CSafeLoader)


@cache
def _crds(folder):
    """By name, and without the descriptions, which are three quarters of what has to be stored."""
    crds = map(load, (FOLDER / "crds" / folder).glob("*.yaml"))
    return {name_of(crd): _without_descriptions(crd) for crd in crds}


def _without_descriptions(value):
    if isinstance(value, list):
        return list(map(_without_descriptions, value))
    if not isinstance(value, dict):
        return value
    # A field that is named "description" has a schema as its value, and stays.
    kept = (k for k, v in value.items() if not (k == "description" and isinstance(v, str)))
    return {key: _without_descriptions(value[key]) for key in kept}


class Definitions:
    """Switches a cluster between sets of CRDs, which takes less time than starting another."""

    def __init__(self, cluster, client):
        self._cluster = cluster
        self._client = client
        self._installed = {}

    def use(self, source, mpijob="v2beta1", gangs=True, trainer=None):
        """`source` is "ours" or "kubeflow", as is `trainer` for TrainJob, if that is wanted.

        The controller's role is the one shipped for that version of MPIJob.
        """
        flags = [f"--mpijob-version={mpijob}"]
        if source == "ours":
            wanted = {name_of(crd): crd for crd in printed(CRD, *flags)}
        else:
            wanted = _crds("training-operator") | (_crds("mpi-operator") if mpijob != "v1" else {})
            wanted |= {str(JOB_RECORDS): crd_of_records()}
        wanted |= _crds("gang") if gangs else {}
        if trainer == "ours":
            wanted |= {name_of(crd): crd for crd in printed(CRD, "--enable-scheme=trainjob")}
        elif trainer:
            wanted |= _crds("trainer") | _crds("jobset")
        if stale := [name for name, crd in self._installed.items() if wanted.get(name) != crd]:
            for name in stale:
                self._client.delete(CRDS, None, name)
            eventually(lambda: not self._cluster.kubectl("get", "crd", *stale, *_IF_ANY).stdout)
        if new := [crd for name, crd in wanted.items() if self._installed.get(name) != crd]:
            self._cluster.install_crds(as_list(new))
        if wanted != self._installed:
            self._cluster.kubectl("apply", "-f=-", stdin=as_list(printed("ClusterRole", *flags)))
        self._installed = wanted

    def replace_with_ours(self):
        """In place, by the command in the docs."""
        ours = {name_of(crd): crd for crd in printed(CRD)}
        apply = ("apply", "--server-side", "--force-conflicts", "-f=-")
        self._cluster.kubectl(*apply, stdin=as_list(ours.values()))
        self._installed |= ours


_IF_ANY = ("--ignore-not-found", "-o=name")
