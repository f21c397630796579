"""A pod that only another spec can save fails its job: at once, in the server's words, and once."""

import pytest

from controller.kube.resources import BATCH_JOBS, NAMESPACES, PODS
from tests.support.admission import (
    amend,
    limit_pods,
    named,
    pod,
    wait_until_refused,
    webhook,
)
from tests.support.jobs import IMAGE, mpi, pytorch, role
from tests.support.outcomes import (
    accepted,
    job_of,
    refused,
    run_a_healthy_job,
    wait_for_event,
    wait_until_running,
)

pytestmark = pytest.mark.quick


def mounting(*mounts, replicas=2):
    """A role that has the volumes a and b, and mounts these (volume, path) pairs."""
    return role(
        replicas,
        container={"volumeMounts": [{"name": name, "mountPath": path} for name, path in mounts]},
        volumes=[{"name": name, "emptyDir": {}} for name in "ab"],
    )


def with_workers(name, workers):
    return pytorch(name, {"Master": role(), "Worker": workers})


def assert_rejected_unborn(api, controller, cases):
    """`cases` pairs each job with the code that one of its roles is refused with, and the words."""
    jobs = [api.create(job) for job, *_ in cases]
    for job, (_, _, *words) in zip(jobs, cases, strict=True):
        message = api.wait_for(job, "Failed", "PodRejected")["message"]
        assert [each for each in words if each not in message] == [], message
        assert api.refresh(job)["status"]["completionTime"]
    run_a_healthy_job(api)

    assert list(api.list(PODS)) == accepted(controller, "create", "pods") == ["healthy-master-0"]
    assert api.list(BATCH_JOBS) == {}
    assert refused(controller, "create", "pods") == []
    each_once = sorted(code for _, code, *_ in cases)
    assert sorted(refused(controller, "create", "pods", dry_run=True)) == each_once


def test_an_invalid_role_fails_its_job_before_any_role_gets_a_pod(api, controller):
    one_path_twice = mounting(("a", "/data"), ("b", "/data"))
    unknown_volume = mounting(("a", "/data"), ("c", "/out"))
    misspelt = role(2, container={"resource": {"limits": {"nvidia.com/gpu": 1}}})
    # The metadata of a claim is one of the few places that the CRD does not type.
    claim = {"volumeClaimTemplate": {"metadata": {"labels": 5}, "spec": {}}}
    wrong_type = role(volumes=[{"name": "a", "ephemeral": claim}])
    long_annotation = role()
    long_annotation["template"]["metadata"] = {"annotations": {"notes": "x" * 300_000}}
    # Each container gets the job's variables, so a spec within the limit makes a pod beyond it.
    crowded = role(sidecars=[{"name": f"c{i}", "image": IMAGE} for i in range(9000)])
    late = {"launcherCreationPolicy": "WaitForWorkersReady"}

    assert_rejected_unborn(
        api,
        controller,
        [
            (
                mpi("duplicate-mount", {"Launcher": role(), "Worker": one_path_twice}, **late),
                422,
                "duplicate-mount-worker-0",
                "volumeMounts[1].mountPath",
                "must be unique",
            ),
            (
                mpi("unknown-volume", {"Launcher": role(), "Worker": unknown_volume}, **late),
                422,
                'volumeMounts[1].name: Not found: "c"',
            ),
            (
                mpi("lead", {"Launcher": mounting(("c", "/"), replicas=1), "Worker": role(2)}),
                422,
                "lead-launcher",
                "volumeMounts[0].name",
            ),
            (
                with_workers("misspelt", misspelt),
                400,
                'unknown field "spec.containers[0].resource"',
            ),
            (with_workers("type", wrong_type), 400, "cannot unmarshal", "metadata.labels"),
            (with_workers("notes", long_annotation), 422, "metadata.annotations: Too long"),
            (with_workers("crowded", crowded), 413, "too large"),
        ],
    )


def test_a_pod_against_the_limit_range_or_pod_security_fails_its_job(api, controller):
    limits = {"type": "Container", "max": {"cpu": "2"}, "default": {"cpu": "1"}}
    api.create(named("LimitRange", "limits", spec={"limits": [limits]}))
    enforce = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}}
    api.client.merge_patch(NAMESPACES, None, api.namespace, enforce)
    over_max = {"resources": {"limits": {"cpu": "3"}}}
    over_default = {"resources": {"requests": {"cpu": "1500m"}}}
    privileged = {"securityContext": {"privileged": True}}
    wait_until_refused(api, pod(container=over_max), "usage per Container")
    wait_until_refused(api, pod(container=privileged), "PodSecurity")

    assert_rejected_unborn(
        api,
        controller,
        [
            (with_workers("a", role(container=over_max)), 403, "cpu usage per Container is 2"),
            (with_workers("b", role(container=over_default)), 422, "resources.requests"),
            (with_workers("c", role(container=privileged)), 403, "violates PodSecurity"),
        ],
    )


def test_a_pod_without_the_limits_that_a_quota_demands_fails_its_job(api, controller):
    # Only for pods with a deadline, so that other jobs can still run here.
    limit_pods(api, {"limits.memory": "1Gi"}, scopes=["Terminating"])
    wait_until_refused(api, pod(activeDeadlineSeconds=60), "must specify")

    job = with_workers("unlimited", role(activeDeadlineSeconds=60))
    assert_rejected_unborn(api, controller, [(job, 403, "must specify limits.memory")])


def test_a_pod_too_large_to_store_fails_its_job_although_its_dry_run_passes(api, controller):
    sizes = {"for-etcd": 1_600_000, "for-grpc": 2_200_000}

    def inflate(request):
        if size := sizes.get(job_of(request)):
            return amend({"op": "add", "path": "/spec/containers/0/args", "value": ["x" * size]})
        return None

    with webhook(api, inflate, mutating=True):
        for_etcd, for_grpc = (api.create(pytorch(name)) for name in sizes)
        assert "request is too large" in api.wait_for(for_etcd, "Failed", "PodRejected")["message"]
        assert "larger than max" in api.wait_for(for_grpc, "Failed", "PodRejected")["message"]
        run_a_healthy_job(api)

    assert refused(controller, "create", "pods") == [500, 500]
    assert list(api.list(PODS)) == ["healthy-master-0"]


def test_a_role_that_must_wait_does_not_hide_one_that_can_never_run(api, controller):
    roles = {"Master": role(serviceAccountName="absent"), "Worker": mounting(("c", "/out"))}
    job = api.create(pytorch(roles=roles))

    assert "volumeMounts[0].name" in api.wait_for(job, "Failed", "PodRejected")["message"]
    assert "volumeMounts[0].name" in wait_for_event(api, job, "FailedCreatePod")["message"]


@pytest.mark.usefixtures("controller")
def test_a_suspended_job_is_checked_only_when_it_is_resumed(api):
    roles = {"Master": role(), "Worker": mounting(("c", "/out"))}
    mended, broken = (
        api.create(pytorch(name, roles, policy={"suspend": True})) for name in ("mended", "broken")
    )
    api.wait_for(mended, "Suspended")
    api.wait_for(broken, "Suspended")

    resume = {"runPolicy": {"suspend": False}}
    api.patch(broken, {"spec": resume})
    api.patch(mended, {"spec": pytorch()["spec"] | resume})

    api.wait_for(broken, "Failed", "PodRejected")
    wait_until_running(api, mended)
    assert api.children(broken) == {}
