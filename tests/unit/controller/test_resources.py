import pytest

from controller.kube.resources import BATCH_JOBS, NODES, PODS


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (PODS.path(), "/api/v1/pods"),
        (PODS.path("a", "b", "log"), "/api/v1/namespaces/a/pods/b/log"),
        (BATCH_JOBS.path("a"), "/apis/batch/v1/namespaces/a/jobs"),
        (NODES.path("ignored", "n"), "/api/v1/nodes/n"),
        (PODS.path("a?b", "c d\r\n#%"), "/api/v1/namespaces/a%3Fb/pods/c%20d%0D%0A%23%25"),
    ],
)
def test_paths(path, expected):
    assert path == expected


@pytest.mark.parametrize("name", ["", ".", "..", "pod/status", "../secrets/key"])
def test_a_name_cannot_reach_another_url(name):
    with pytest.raises(ValueError, match="cannot be the name"):
        PODS.path("a", name)


def test_names():
    assert (str(PODS), PODS.api_version) == ("pods", "v1")
    assert (str(BATCH_JOBS), BATCH_JOBS.api_version) == ("jobs.batch", "batch/v1")
