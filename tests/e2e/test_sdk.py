"""Kubeflow's own Python SDK, unmodified, against our CRDs and controller."""

from pathlib import Path

from tests.support import sdks
from tests.support.examples import TIMEOUT
from tests.support.jobs import pytorch, role


def test_it_creates_awaits_lists_reads_and_deletes_a_job(api, cluster, controller):
    # The SDK cannot list a job that is stored without a runPolicy, as most manifests are written.
    api.create(pytorch("by-hand", {"Master": role()}))
    script = Path(__file__).with_name("sdk_user.py")

    seen = sdks.run_with(sdks.V1, script, cluster.kubeconfig, api.namespace, TIMEOUT)

    assert seen["last condition"] == "Succeeded"
    assert seen["is"] == ["created", "succeeded"]
    assert seen["listed"] == ["by-hand", "sdk"]
    assert seen["pods"] == ["sdk-master-0", "sdk-worker-0"]
    assert list(seen["logs"]) == ["sdk-master-0"]
    assert "rank 0 of 2: sum 11" in seen["logs"]["sdk-master-0"]
    assert list(seen["worker logs"]) == ["sdk-worker-0"]
    assert "rank 1 of 2: sum 11" in seen["worker logs"]["sdk-worker-0"]
    assert any("sdk-worker-0" in event for event in seen["events"]["pytorchjob/sdk"])
    assert seen["listed after deleting"] == ["by-hand"]
    api.wait_for_pods({"metadata": {"name": "sdk"}}, 0)
