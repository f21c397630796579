"""`trainwarden manifests`, applied as its user would to a cluster that has never seen it."""

import json
import runpy

import pytest

from controller.api.schema import MAX_REPLICAS
from controller.kinds import KINDS
from controller.kube.errors import ApiError
from localcluster import Cluster, Nodes
from tests.support.cli import trainwarden
from tests.support.controller import Controller
from tests.support.health import token_kubeconfig
from tests.support.installs import CRD, printed
from tests.support.jobs import ROOT, mpi, pytorch, role
from tests.support.tiers import needed_by
from tests.support.waiting import eventually

pytestmark = pytest.mark.alone

HOME = "training-system"


@pytest.fixture(scope="module")
def install():
    own = trainwarden("manifests", f"--namespace={HOME}", "--image=example.test/ours:1").stdout
    return f"{trainwarden('manifests', '--crds').stdout}---\n{own}"


@pytest.fixture(scope="module")
def cluster(install):
    with needed_by("integration"), Cluster(Nodes.NONE, controllers=()) as cluster:
        cluster.kubectl("create", "namespace", HOME)
        # Client-side, which keeps a copy of each object in an annotation of limited size.
        assert cluster.kubectl("apply", "-f=-", stdin=install).stderr == ""
        wait = ("wait", "--for=condition=Established", "crds", "--all")
        eventually(lambda: cluster.kubectl(*wait, check=False).returncode == 0)
        yield cluster


def test_applying_again_changes_nothing(cluster, install):
    def versions():
        listed = cluster.kubectl("get", "-o=json", "-f=-", stdin=install).stdout
        return [each["metadata"]["resourceVersion"] for each in json.loads(listed)["items"]]

    before = versions()
    cluster.kubectl("apply", "-f=-", stdin=install)
    assert versions() == before


def test_crds_and_runtimes_are_printed_only_when_asked_for_and_a_namespace_never():
    fullest = printed(None, "--trainjob", "--webhook", "--replicas=2", "--watch-namespace=team")
    assert not {CRD, "Namespace", "ClusterTrainingRuntime"} & {each["kind"] for each in fullest}

    kinds = {crd["spec"]["names"]["kind"] for crd in printed(None, "--crds")}
    assert kinds == {"JobRecord", *(kind.resource.kind for kind in KINDS)}


def test_an_unknown_option_prints_nothing_and_does_not_suggest_deleting_the_crds():
    result = trainwarden("manifests", "--no-crds")

    assert (result.returncode, result.stdout) == (2, "")
    assert "trainwarden uninstall" in result.stderr
    assert "--crds" not in result.stderr


def test_the_deployments_pod_is_restricted_and_its_account_and_flags_suffice(cluster, tmp_path):
    [deployment] = cluster.get("deployments", f"--namespace={HOME}")["items"]
    spec = deployment["spec"]["template"]["spec"]
    [container] = spec["containers"]
    assert container["image"] == "example.test/ours:1"

    cluster.kubectl("label", "namespace", HOME, "pod-security.kubernetes.io/enforce=restricted")
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ours"}, "spec": spec}
    cluster.kubectl("create", "--dry-run=server", f"-n={HOME}", "-f=-", stdin=json.dumps(pod))

    token = cluster.kubectl("create", "token", spec["serviceAccountName"], f"-n={HOME}").stdout
    (tmp_path / "token").write_text(token)
    kubeconfig = token_kubeconfig(cluster, tmp_path / "token")
    config = json.loads(kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = HOME  # As in the pod.
    kubeconfig.write_text(json.dumps(config))
    with Controller(cluster, *container["args"], kubeconfig=kubeconfig) as controller:
        for probe in ("livenessProbe", "readinessProbe"):
            assert controller.get(container[probe]["httpGet"]["path"]) == (200, "ok")


@pytest.mark.parametrize("build", [pytorch, mpi])
def test_columns_show_the_last_condition(cluster, api, build):
    job = api.create(build())
    conditions = [
        {"type": "Created", "status": "True", "reason": "Earlier"},
        {"type": "Blocked", "status": "True", "reason": "QuotaExceeded", "message": "no-gpus"},
    ]
    api.patch(job, {"status": {"conditions": conditions}}, "status")

    def table(*flags):
        output = cluster.kubectl("get", job["kind"], f"-n={api.namespace}", *flags).stdout
        return dict(zip(*map(str.split, output.splitlines()), strict=True))

    assert list(table()) == ["NAME", "STATE", "REASON", "AGE"]
    shown = {"STATE": "Blocked", "REASON": "QuotaExceeded", "MESSAGE": "no-gpus"}
    assert table("-o=wide").items() >= shown.items()


@pytest.mark.parametrize("build", [pytorch, mpi])
def test_a_run_policy_is_filled_in(api, build):
    assert api.create(build())["spec"]["runPolicy"] == {"suspend": False}


def test_the_schema_refuses_what_it_can_and_names_the_field(api):
    worker = "spec.pytorchReplicaSpecs.Worker"
    limits = ("backoffLimit", "activeDeadlineSeconds", "ttlSecondsAfterFinished")
    refused = [
        *((f"spec.runPolicy.{limit}", pytorch(policy={limit: -1})) for limit in limits),
        ("spec.runPolicy.backoffLimit", mpi(policy={"backoffLimit": 2**31})),
        ("spec.runPolicy.cleanPodPolicy", pytorch(policy={"cleanPodPolicy": "Some"})),
        ("spec.mpiImplementation", mpi(mpiImplementation="Other")),
        ("spec.slotsPerWorker", mpi(slotsPerWorker=-1)),
        (f"{worker}.replicas", pytorch(roles={"Worker": role(-1)})),
        (f"{worker}.replicas", pytorch(roles={"Worker": role(MAX_REPLICAS + 1)})),
        (f"{worker}.restartPolicy", pytorch(roles={"Worker": role(restart="Sometimes")})),
        (f"{worker}.template.spec.hostPID", pytorch(roles={"Worker": role(hostPID="yes")})),
    ]
    for field, job in refused:
        with pytest.raises(ApiError, match=r"^422 ") as refusal:
            api.create(job, dry_run=True)
        assert field in refusal.value.message

    at_the_bounds = pytorch(roles={"Worker": role(MAX_REPLICAS)}, policy={"backoffLimit": 0})
    api.create(at_the_bounds, dry_run=True)


def test_a_pod_field_that_is_newer_than_the_schema_is_kept(api):
    job = api.create(pytorch(roles={"Worker": role(fromTheFuture=1)}))

    assert job["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"]["fromTheFuture"] == 1


def test_kubectl_explains_a_jobs_fields_and_knows_a_pods(cluster):
    def explain(path):
        def published():
            return cluster.kubectl("explain", path, check=False).stdout

        return " ".join(eventually(published).split())

    text = explain("pytorchjob.spec.runPolicy.cleanPodPolicy")
    assert "Which pods are deleted" in text
    assert {"None", "Running", "All"} <= set(text.partition("ENUM:")[2].split())
    assert "image <string>" in explain("mpijob.spec.mpiReplicaSpecs.template.spec.containers")


def test_every_field_of_a_spec_and_its_run_policy_is_described(cluster):
    for crd in cluster.get("crds")["items"]:
        [version] = crd["spec"]["versions"]
        spec = version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
        fields = {**spec, **spec.get("runPolicy", {}).get("properties", {})}
        assert not [name for name, field in fields.items() if not field.get("description")]


def test_the_committed_schemas_of_kubernetes_are_the_api_servers(cluster):
    generator = runpy.run_path(str(ROOT / "hack" / "pod_schema.py"))

    for file, schema in generator["generated"](cluster).items():
        assert json.loads((generator["FOLDER"] / file).read_text()) == schema, "run `make generate`"
