"""Our pods pass OpenShift's rule for users, together with Pod Security `restricted`."""

import pytest

from tests.support.admission import named, pod, refusal_of, wait_until_refused
from tests.support.installs import printed
from tests.support.jobs import pytorch, role
from tests.support.lifecycle import existing
from tests.support.openshift import FIRST_USER, assigning_users, security_api


@pytest.fixture(autouse=True)
def openshifts_admission(api, cluster, namespace):
    cluster.kubectl(
        "label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted"
    )
    with assigning_users(api):
        wait_until_refused(api, pod(), "PodSecurity")
        wait_until_refused(api, pod(securityContext={"runAsUser": 65534}), "must be in")
        yield


def test_the_controllers_pod_is_admitted(api):
    [deployment] = printed("Deployment")
    spec = deployment["spec"]["template"]["spec"] | {"serviceAccountName": "default"}
    assert refusal_of(api, named("Pod", "controller", spec=spec)) is None


@pytest.mark.alone  # Every controller would take the cluster for OpenShift.
def test_a_worker_that_names_no_user_waits_as_the_assigned_one(api, cluster, start_controller):
    of_pod = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    of_main = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    options = {"securityContext": of_pod, "container": {"securityContext": of_main}}
    with security_api(cluster):
        start_controller()
        job = api.create(pytorch(roles={name: role(**options) for name in ("Master", "Worker")}))
        api.wait_for_pods(job, 2)

    [wait] = existing(api, "j-worker-0")["spec"]["initContainers"]
    assert wait["securityContext"]["runAsUser"] == FIRST_USER
