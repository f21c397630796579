"""`trainwarden run` as a process, under an identity that has the shipped role and no more."""

import json
import os
import signal
import subprocess
import urllib.error
import urllib.request
import uuid
from functools import cache

import yaml
from prometheus_client.parser import text_string_to_metric_families

from controller.install import manifests
from controller.install.options import Install
from tests.support.forks import Fork
from tests.support.waiting import eventually

GROUP = "controllers-under-test"
# For those that run with --trainjob, which has a role of its own.
TRAINJOB_GROUP = "trainjob-controllers-under-test"
# Begins the name of each job that `wait_for_pass` makes, and so of its children and events.
MARKER = "pass-marker"

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@cache
def shipped():
    """The CRDs and the controller's objects, as a default install has them."""
    return list(yaml.load_all(manifests.render(), yaml.CSafeLoader))


def as_list(documents):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": list(documents)})


def install(cluster, crds=None):
    """Installs the shipped role, and our CRDs or else the given ones."""
    if crds is None:
        crds = [each for each in shipped() if each["kind"] == "CustomResourceDefinition"]
    if crds:
        cluster.install_crds(as_list(crds))
    roles = [each for each in shipped() if each["kind"] == "ClusterRole"]
    cluster.kubectl("apply", "-f=-", stdin=as_list(roles))
    for role in ("trainwarden", "trainwarden-cluster"):
        binding = (f"{GROUP}-{role}", f"--clusterrole={role}", f"--group={GROUP}")
        cluster.kubectl("create", "clusterrolebinding", *binding)
    # Shipped for the controller's own namespace. Tests keep their Leases in theirs.
    leases = ("--resource=leases", "--verb=get,create,update")
    cluster.kubectl("create", "clusterrole", GROUP, *leases)
    cluster.kubectl(
        "create", "clusterrolebinding", GROUP, f"--clusterrole={GROUP}", f"--group={GROUP}"
    )


def install_trainjob(cluster, crds=None):
    """Installs the roles that --trainjob ships, and our CRDs for it or else the given ones."""
    documents = manifests.controller_objects(Install(trainjob=True))
    if crds is None:
        crds = manifests.crds(Install(schemes=("trainjob",)))
    if crds:
        cluster.install_crds(as_list(crds))
    own = ("trainwarden", "trainwarden-cluster")
    roles = [e for e in documents if e["kind"] == "ClusterRole" and e["metadata"]["name"] in own]
    head = {"apiVersion": roles[0]["apiVersion"], "metadata": {"name": TRAINJOB_GROUP}}
    role = head | {"kind": "ClusterRole", "rules": [r for each in roles for r in each["rules"]]}
    binding = head | {
        "kind": "ClusterRoleBinding",
        "roleRef": {"apiGroup": "", "kind": "ClusterRole", "name": TRAINJOB_GROUP},
        "subjects": [{"kind": "Group", "name": TRAINJOB_GROUP}],
    }
    cluster.kubectl("apply", "-f=-", stdin=as_list([role, binding]))


class Controller:
    """A `with` block starts it and waits until it is ready, and stops it at the end.

    The block fails if the controller logged a stack trace, did not drain cleanly, or ended without
    the test's asking. A test ends one with `stop` or `kill`, and expects one to end with
    `wait_for_exit`. The process is a fork, unless `command` says which program to start.
    """

    def __init__(self, cluster, *flags, kubeconfig=None, command=None):
        self.user = f"controller-{uuid.uuid4().hex[:8]}"
        group = TRAINJOB_GROUP if "--trainjob" in flags else GROUP
        self.kubeconfig = kubeconfig or cluster.kubeconfig_for(self.user, [group])
        self._cluster = cluster
        self._command = command
        self._flags = flags
        self._log = cluster.folder / f"{self.user}.log"
        self._log.touch()
        self.process = None
        self._should_run = False

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, failure, *_):
        try:
            if self._should_run:
                self.stop()
        finally:
            print(self.log)  # pytest shows it if the test failed.
        if failure is None:
            traces = [entry["trace"] for entry in self.records() if "trace" in entry]
            assert not traces, f"the controller logged a stack trace:\n{traces[0]}"

    def launch(self):
        """Starts the process, without waiting for anything."""
        self._check_that_it_runs()
        self._earlier_records = len(self.records())
        arguments = [
            *("run", f"--kubeconfig={self.kubeconfig}"),
            *("--health-probe-bind-address=127.0.0.1:0", "--metrics-bind-address=127.0.0.1:0"),
            *("--log-format=json", *self._flags),
        ]
        if self._command is None:
            self.process = Fork(arguments, env=dict(os.environ), stderr=self._log)
        else:
            command = [*self._command, *arguments]
            with self._log.open("a") as log:
                self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=log)
        self._should_run = True
        return self

    def start(self):
        self.launch()
        eventually(lambda: self.get("/readyz")[0] == 200, interval=0.03)
        return self

    def stop(self):
        """Sends SIGTERM, and returns the exit code, which must be 0."""
        self._check_that_it_runs()
        self.process.send_signal(signal.SIGTERM)
        code = self.wait_for_exit()
        assert code == 0, f"the controller exited with code {code} on SIGTERM"
        return code

    def kill(self):
        self._check_that_it_runs()
        self._should_run = False
        self.process.kill()
        self.process.wait()

    def wait_for_exit(self):
        """Says that the controller is meant to exit by itself, and returns the exit code."""
        self._should_run = False
        try:
            return self.process.wait(60)
        finally:
            self.kill()

    def _check_that_it_runs(self):
        if self._should_run and (code := self.process.poll()) is not None:
            self._should_run = False
            raise AssertionError(f"the controller died with code {code}")

    def restart(self):
        self.kill()
        self.start()

    @property
    def log(self):
        return self._log.read_text()

    def records(self):
        lines = self.log.splitlines(keepends=True)
        return [json.loads(line) for line in lines if line[0] == "{" and line[-1] == "\n"]

    @property
    def port(self):
        def listening():
            if self.process.poll() is not None:
                raise RuntimeError(f"the controller exited:\n{self.log}")
            recent = self.records()[self._earlier_records :]
            return next((entry["port"] for entry in recent if entry["msg"] == "Listening"), None)

        return eventually(listening, interval=0.02)

    def get(self, path):
        """The status and body of a health or metrics path."""
        try:
            with _direct.open(f"http://127.0.0.1:{self.port}{path}", timeout=30) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metric(self, *names, **labels):
        """The sum of the samples that have one of these names and all these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name in names and labels.items() <= sample.labels.items()
        )

    def requests(self, verb=None, resource=None, *, dry_run=None):
        """Its audit entries, but for marker jobs. `resource` may be like `pytorchjobs/status`."""

        def target(event):
            reference = event.get("objectRef", {})
            return "/".join(filter(None, (reference.get("resource"), reference.get("subresource"))))

        return [
            event
            for event in self._cluster.audit_events(self.user)
            if verb in (None, event["verb"]) and resource in (None, target(event))
            if dry_run in (None, "dryRun=All" in event["requestURI"])
            if MARKER not in event.get("objectRef", {}).get("name", "") + event["requestURI"]
        ]
