"""The release and this checkout run the same jobs, and a program could not tell which was which.

Both have only the CRDs and the rights that the release installed.
"""

import json
import re
from contextlib import ExitStack

import pytest
from prometheus_client.parser import text_string_to_metric_families

from controller.api import labels
from controller.kube import resources
from tests.support import kubeflow, release
from tests.support.api import Api
from tests.support.cli import COMMAND, trainwarden
from tests.support.controller import Controller
from tests.support.jobs import mpi, pytorch, recovering, role
from tests.support.kinds import mpi_v1, one_of_each, replica_specs
from tests.support.libraries import assert_sees_a_config_map, example_in
from tests.support.lifecycle import (
    STATE_ANNOTATION,
    becomes,
    name_of,
    running_launcher,
    set_policy,
    uid_of,
)
from tests.support.outcomes import wait_until_running
from tests.support.superset import lost

pytestmark = pytest.mark.alone

MPIJOBS = "mpijobs.kubeflow.org"
CHILDREN = (
    *(resources.PODS, resources.SERVICES, resources.CONFIG_MAPS, resources.SECRETS),
    *(resources.BATCH_JOBS, resources.HPAS),
    *(resources.SERVICE_ACCOUNTS, resources.ROLES, resources.ROLE_BINDINGS),
)
# These are worded for people, or differ from one run to the next.
VARYING = (
    *("message", "nodeName", "ssh-privatekey", "ssh-publickey"),
    *("trainwarden.io/template-digest", "trainwarden.io/restart-causes", STATE_ANNOTATION),
)
# This is added only if the Job controller is slow to make a launcher's pod.
OCCASIONAL = "trainwarden.io/prompted-at"
GENERATED = {
    r"\d{4}-\d\d-\d\dT[\d:.]+Z": "<time>",
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}": "<uid>",
    r"kube-api-access-\w{5}": "<token volume>",
}


def documents(mpijob_version):
    if mpijob_version == "v1":
        return [mpi_v1("mpi")]
    cpu = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}}
    bounds = {"minReplicas": 2, "maxReplicas": 3}
    elastic = {**bounds, "metrics": [{"type": "Resource", "resource": cpu}]}
    return [
        *one_of_each(),
        pytorch("elastic", {"Worker": role(2)}, elasticPolicy=elastic),
        recovering(pytorch("whole"), restart_scope="job"),
        recovering(mpi("whole-mpi"), restart_scope="job"),
    ]


class Side:
    """One version's controller and jobs, in a namespace of their own."""

    def __init__(self, cluster, api, controller, command):
        self.cluster, self.api, self.controller, self.command = cluster, api, controller, command
        self.jobs = []

    def submit(self, documents):
        self.jobs = [self.api.create(each) for each in documents]

    def view(self):
        """Each job's annotations, status, children and event reasons."""
        children = [each for resource in CHILDREN for each in self.api.list(resource).values()]
        text = json.dumps({name_of(job): self._of_job(job, children) for job in self.jobs})
        for pattern, placeholder in {self.api.namespace: "<namespace>", **GENERATED}.items():
            text = re.sub(pattern, placeholder, text)
        return json.loads(text)

    def _of_job(self, job, children):
        stored = self.api.refresh(job)
        annotations = stored["metadata"].get("annotations", {})
        state = json.loads(annotations.get(STATE_ANNOTATION, "{}"))
        owned = _owned(job, children)
        if "completionTime" in stored["status"]:
            # The rest of the state serves only a job that is under way.
            state = {"version": state["version"]}
            # The release suspends a launcher Job if it is a moment late to notice its pod's end.
            owned.get(f"Job/{name_of(job)}-launcher", {}).get("spec", {}).pop("suspend", None)
        counts = stored["status"].pop("replicaStatuses", {})
        return {
            "annotations": annotations,
            "state": {key: value if key == "version" else None for key, value in state.items()},
            "status": stored["status"],
            # As text, so that a count or a child that is added is a difference too.
            "counts": json.dumps(counts, sort_keys=True),
            "owns": sorted(owned),
            "children": owned,
            "events": {event["reason"]: event["type"] for event in self.api.events(job)},
        }

    def metrics(self):
        families = text_string_to_metric_families(self.controller.get("/metrics")[1])
        return {
            sample.name: {"type": family.type, "labels": sorted(sample.labels)}
            for family in families
            for sample in family.samples
        }

    def json_output(self, *arguments):
        result = trainwarden(
            *(*arguments, "-ojson", f"--namespace={self.api.namespace}"),
            command=self.command,
            KUBECONFIG=self.cluster.kubeconfig,
        )
        return {"exit code": result.returncode, **_fields(json.loads(result.stdout))}


def _owned(job, children):
    found = {}
    for child in children:
        metadata = child["metadata"]
        if metadata.get("ownerReferences", [{}])[0].get("uid") == uid_of(job):
            metadata.get("annotations", {}).pop(OCCASIONAL, None)
            release.without_retries_of_launcher(child)
            if child["kind"] == "Pod":
                # To confirm a success, we add a toleration that has no effect.
                tolerations = child["spec"]["tolerations"]
                tolerations[:] = (each for each in tolerations if each["key"] != labels.ASKED_AT)
            kept = {key: metadata.get(key) or {} for key in ("labels", "annotations")}
            kept["owners"] = metadata["ownerReferences"]
            found[f"{child['kind']}/{name_of(child)}"] = {**child, "metadata": kept, "status": None}
    return found


def _fields(value, path=""):
    """The path of every field that has a value, with the type of that value."""
    if isinstance(value, dict):
        return {k: v for key in value for k, v in _fields(value[key], f"{path}.{key}").items()}
    if isinstance(value, list):
        return {k: v for each in value for k, v in _fields(each, f"{path}[]").items()}
    return {} if value is None else {path: type(value).__name__}


@pytest.fixture(params=["v2beta1", "v1"])
def version(cluster, request):
    """Of MPIJob. A cluster can have only one, and no other test here needs either."""
    if cluster.get("crd", MPIJOBS)["status"]["storedVersions"] != [request.param]:
        cluster.kubectl("delete", "crd", MPIJOBS)
        release.install(cluster, f"--mpijob-version={request.param}")
    return request.param


@pytest.fixture
def sides(cluster, namespace, version):
    """The release's, and then ours."""
    with ExitStack() as cleanup:
        made = []
        for suffix, command in (("old", release.command()), ("new", COMMAND)):
            cluster.create_namespace(own := f"{namespace}-{suffix}")
            api = cleanup.enter_context(Api(cluster.kubeconfig, own))
            controller = Controller(cluster, f"--namespace={own}", command=command)
            made.append(Side(cluster, api, cleanup.enter_context(controller), command))
        yield made


def agree(sides, read):
    """Waits, since events and clean-up follow a status by a moment."""
    __tracebackhide__ = True
    old, new = sides
    becomes(lambda: lost(read(old), read(new), ignoring=VARYING), [])


def each_job(sides):
    return [(side, job) for side in sides for job in side.jobs]


def fail(side, job):
    if job["apiVersion"].endswith("v2beta1"):
        pod = name_of(running_launcher(side.api, job))
    else:
        pod = min(side.api.children(job))
    side.cluster.nodes.exit(side.api.namespace, pod, 1)


def test_jobs_look_the_same_from_submission_to_either_ending(cluster, sides, version):
    def all_run():
        for side, job in each_job(sides):
            wait_until_running(side.api, job, kubeflow.pod_count(job))
        agree(sides, Side.view)

    for side in sides:
        side.submit(documents(version))
    all_run()

    for side, job in each_job(sides):
        set_policy(side.api, job, suspend=True)
    for side, job in each_job(sides):
        side.api.wait_for(job, "Suspended")
        side.api.wait_for_pods(job, 0)
    agree(sides, Side.view)

    for side, job in each_job(sides):
        set_policy(side.api, job, suspend=False)
    all_run()

    for side, job in each_job(sides):
        kubeflow.succeed(cluster, side.api, job)
    for side, job in each_job(sides):
        side.api.wait_for(job, "Succeeded")
    agree(sides, Side.view)

    for side in sides:
        side.submit(map(without_retries, documents(version)))
    all_run()
    for side, job in each_job(sides):
        fail(side, job)
    for side, job in each_job(sides):
        side.api.wait_for(job, "Failed")
    agree(sides, Side.view)

    agree(sides, Side.metrics)
    if version == "v2beta1":
        for arguments in (["jobs"], ["explain", "pytorch-fails"], ["wait", "pytorch-fails"]):
            agree(sides, lambda side, arguments=arguments: side.json_output(*arguments))
    for side in sides:
        assert [r for r in side.controller.requests() if r["responseStatus"]["code"] == 403] == []


def without_retries(document):
    document["metadata"]["name"] += "-fails"
    document["spec"]["runPolicy"] = {"backoffLimit": 0}
    for spec in replica_specs(document).values():
        spec["restartPolicy"] = "Never"
    return document


def test_the_released_example_of_the_libraries_runs(cluster, api, tmp_path):
    assert_sees_a_config_map(example_in(release.folder()), cluster, api, tmp_path)
