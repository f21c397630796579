"""The user of our MPI runtime's pods."""

from controller.install.runtimes import runtimes
from controller.settings import JobSettings
from tests.support.trainjobs import merged, patch, pods_of

[MPI] = [each for each in runtimes({}) if each["metadata"]["name"] == "mpi-distributed"]


def specs(*, on_openshift=False, **spec):
    given = {"numNodes": 2, "image": "mine", "resourcesPerNode": {"limits": {"cpu": 1, "a/gpu": 1}}}
    job = merged(MPI, None, JobSettings(on_openshift=on_openshift), trainer=given, **spec)
    assert pods_of(job) == pods_of(job)
    return [pod["spec"] for pod in pods_of(job).values()]


def test_the_images_own_user_needs_nothing_added():
    for spec in specs():
        assert spec["securityContext"] == {"runAsUser": 1000, "fsGroup": 1000}
        assert "initContainers" not in spec


def test_openshift_chooses_the_user_who_then_gets_an_account_and_a_home():
    for spec in specs(on_openshift=True):
        [init], [main] = spec["initContainers"], spec["containers"]
        assert spec["securityContext"] == {"runAsNonRoot": True}
        assert (init["image"], init["resources"]) == ("mine", {"limits": {"cpu": "1"}})
        assert {"/etc/passwd", "/home/mpiuser"} < {m["mountPath"] for m in main["volumeMounts"]}


def test_a_jobs_own_user_and_home_are_kept():
    home = {"name": "home", "mountPath": "/home/mpiuser"}
    own = patch(
        securityContext={"runAsUser": 7}, containers=[{"name": "node", "volumeMounts": [home]}]
    )

    worker, _ = specs(on_openshift=True, runtimePatches=[own])

    assert worker["securityContext"]["runAsUser"] == 7
    mounts = worker["containers"][0]["volumeMounts"]
    assert [each for each in mounts if each["mountPath"] == home["mountPath"]] == [home]
