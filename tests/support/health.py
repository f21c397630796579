"""Reading a controller's probes, and giving it identities that can lose their rights."""

import json
import re
import uuid

from tests.support.api import Api
from tests.support.controller import shipped
from tests.support.jobs import pytorch
from tests.support.waiting import eventually


def checks(controller, probe="readyz"):
    """Each check's name, with the cause of its failure or None."""
    status, body = controller.get(f"/{probe}?verbose")
    found = re.findall(r"^\[[+-]\](\S+) (?:ok|failed: (.*))$", body, re.MULTILINE)
    results = {name: cause or None for name, cause in found}
    assert results and status == (500 if any(results.values()) else 200), body
    return results


def wait_until_failing(controller, check, cause, probe="readyz"):
    """Waits until the check fails with a cause that matches the pattern, and returns that."""

    def failing():
        results = checks(controller, probe)
        assert re.search(cause, results.get(check) or ""), results
        return results[check]

    return eventually(failing)


def wait_until_ready(controller):
    def ready():
        status, body = controller.get("/readyz")
        assert status == 200, body
        return True

    eventually(ready)


def assert_alive(controller):
    assert controller.get("/livez") == controller.get("/healthz") == (200, "ok")


def assert_serves(api: Api):
    """A new job gets its pods."""
    api.wait_for_pods(api.create(pytorch(f"probe-{uuid.uuid4().hex[:6]}")), 3)


def shipped_crd(kind):
    crds = (each for each in shipped() if each["kind"] == "CustomResourceDefinition")
    return next(crd for crd in crds if crd["spec"]["names"]["kind"] == kind)


def shipped_grants():
    """The shipped role, as (verb, group, resource) triples."""
    [role] = (
        each
        for each in shipped()
        if (each["kind"], each["metadata"]["name"]) == ("ClusterRole", "trainwarden")
    )
    return {
        (verb, group, resource)
        for rule in role["rules"]
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }


class Account:
    """A ServiceAccount with a ClusterRole of its own, and a kubeconfig that reads a token file."""

    def __init__(self, cluster, namespace, grants):
        self._cluster = cluster
        self._namespace = namespace
        # The Secret that the token lives and dies with, once it has been rotated.
        self._anchor = None
        self._name = f"account-{uuid.uuid4().hex[:8]}"
        self.user = f"system:serviceaccount:{namespace}:{self._name}"
        self.token_file = cluster.folder / f"{self._name}.token"
        self.kubeconfig = token_kubeconfig(cluster, self.token_file)
        self.create()
        binding = (f"--clusterrole={self._name}", f"--user={self.user}")
        cluster.kubectl("create", "clusterrolebinding", self._name, *binding)
        self.may(grants)

    def create(self):
        self._kubectl("create", "serviceaccount", self._name)
        self._issue_token()

    def rotate(self):
        """As a kubelet does: the new token is in place before the old one ends."""
        old, self._anchor = self._anchor, f"{self._name}-{uuid.uuid4().hex[:8]}"
        self._kubectl("create", "secret", "generic", self._anchor)
        self._issue_token("--bound-object-kind=Secret", f"--bound-object-name={self._anchor}")
        if old:
            self._kubectl("delete", "secret", old)

    def _issue_token(self, *binding):
        fresh = self.token_file.with_suffix(".new")
        fresh.write_text(self._kubectl("create", "token", self._name, *binding).stdout)
        fresh.replace(self.token_file)

    def delete(self):
        """Its token is void from then on."""
        self._kubectl("delete", "serviceaccount", self._name)

    def may(self, grants):
        """Exactly these, from now on."""
        role = {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRole",
            "metadata": {"name": self._name},
            "rules": [
                {"verbs": [verb], "apiGroups": [group], "resources": [resource]}
                for verb, group, resource in sorted(grants)
            ],
        }
        self._cluster.kubectl("apply", "-f=-", stdin=json.dumps(role))

    def _kubectl(self, *arguments):
        return self._cluster.kubectl(f"--namespace={self._namespace}", *arguments)


def token_kubeconfig(cluster, token_file):
    config = json.loads(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = {"tokenFile": str(token_file)}
    path = token_file.with_suffix(".kubeconfig")
    path.write_text(json.dumps(config))
    return path
