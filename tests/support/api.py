"""One namespace on the real API server, in plain dicts."""

import json

from controller.kinds import KINDS
from controller.kinds.trainjob import names
from controller.kube import resources
from controller.kube.client import Client
from controller.kube.credentials import load_credentials
from controller.kube.errors import ApiError
from controller.kube.resources import EVENTS, PODS, Resource
from tests.support.waiting import eventually

_KNOWN = [
    *(each for each in vars(resources).values() if isinstance(each, Resource)),
    *(kind.resource for kind in KINDS),
    names.CLUSTER_RUNTIMES,
    Resource("", "v1", "persistentvolumes", "PersistentVolume", namespaced=False),
]


def resource_of(document):
    api_version, kind = document["apiVersion"], document["kind"]
    group, _, version = api_version.rpartition("/")
    guess = Resource(group, version, f"{kind.lower()}s", kind)
    return next((r for r in _KNOWN if (r.api_version, r.kind) == (api_version, kind)), guess)


def condition(job, type_):
    """The job's condition of that type, or None."""
    conditions = job.get("status", {}).get("conditions", [])
    return next((entry for entry in conditions if entry["type"] == type_), None)


def state(job):
    """The type of the last condition, which is what `kubectl get` shows."""
    conditions = job.get("status", {}).get("conditions", [])
    return conditions[-1]["type"] if conditions else None


class Api:
    """Methods that take a `document` need only its apiVersion, kind and name."""

    def __init__(self, kubeconfig, namespace):
        self.client = Client(load_credentials(str(kubeconfig)), user_agent="tests")
        self.namespace = namespace

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()

    def create(self, document, **options):
        reply = self.client.create(resource_of(document), self.namespace, document, **options)
        return json.loads(reply)

    def get(self, resource, name):
        """None if there is no such object."""
        try:
            return json.loads(self.client.get(resource, self.namespace, name))
        except ApiError as error:
            if error.code == 404:
                return None
            raise

    def list(self, resource, **selectors):
        """By name."""
        items = json.loads(self.client.list(resource, self.namespace, **selectors))["items"]
        typed = {"apiVersion": resource.api_version, "kind": resource.kind}
        return {item["metadata"]["name"]: {**typed, **item} for item in items}

    def refresh(self, document):
        return self.get(resource_of(document), document["metadata"]["name"])

    def patch(self, document, patch, subresource=None):
        """A merge patch."""
        resource, name = resource_of(document), document["metadata"]["name"]
        return json.loads(
            self.client.merge_patch(resource, self.namespace, name, patch, subresource=subresource)
        )

    def delete(self, document, **options):
        name = document["metadata"]["name"]
        self.client.delete(resource_of(document), self.namespace, name, **options)

    def children(self, job, resource=PODS):
        selector = f"training.kubeflow.org/job-name={job['metadata']['name']}"
        return self.list(resource, label_selector=selector)

    def events(self, job):
        selector = f"involvedObject.uid={job['metadata']['uid']}"
        return list(self.list(EVENTS, field_selector=selector).values())

    def history(self, job, *, may_skip=False):
        """Every version of the job after `job`, up to the present one or to its deletion.

        With `may_skip`, it is only the present one if the API server has forgotten `job`'s.
        """
        present = self.refresh(job)
        last = present and present["metadata"]["resourceVersion"]
        query = {
            "watch": True,
            "resourceVersion": job["metadata"]["resourceVersion"],
            "fieldSelector": f"metadata.name={job['metadata']['name']}",
        }
        versions = []
        if last == query["resourceVersion"]:
            return versions
        path = resource_of(job).path(self.namespace)
        with self.client.stream(path, query=query, deadline_seconds=60) as lines:
            for event in map(json.loads, lines):
                if may_skip and event["type"] == "ERROR" and event["object"]["code"] == 410:
                    return [present]
                assert event["type"] != "ERROR", event
                versions.append(event["object"])
                is_last = versions[-1]["metadata"]["resourceVersion"] == last
                if is_last or event["type"] == "DELETED":
                    break
        return versions

    def logs(self, pod_name, container=None):
        path = PODS.path(self.namespace, pod_name, "log")
        return self.client.request("GET", path, query={"container": container}).decode()

    def wait_for(self, job, type_, reason=None, timeout=60):
        """Waits until that is the job's present state, and returns its condition."""

        def reached():
            current = self.refresh(job)
            found = condition(current, type_)
            if state(current) == type_ and reason in (None, found["reason"]):
                assert found["status"] == "True"
                return found
            if state(current) in ("Succeeded", "Complete", "Failed"):
                raise RuntimeError(f"it will never be {type_}/{reason}: {current['status']}")
            raise AssertionError(f"not {type_}/{reason}: {current.get('status')}")

        return eventually(reached, timeout)

    def wait_for_pods(self, job, number, phase=None, timeout=60):
        """Waits until the job has exactly that many pods, all in `phase`, and returns them."""

        def settled():
            pods = self.children(job)
            phases = {name: pod["status"]["phase"] for name, pod in pods.items()}
            assert len(pods) == number, phases
            assert all(phase in (None, each) for each in phases.values()), phases
            return [pods]

        return eventually(settled, timeout)[0]
