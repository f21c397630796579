"""A lead's exit 0 is no success if one of its peers was killed first, whatever the kind."""

import pytest

from tests.support.jobs import pytorch, role
from tests.support.kinds import mxnet, paddle, tf, xgboost
from tests.support.lifecycle import replacement, restarts
from tests.support.outcomes import wait_until_running
from tests.support.waiting import eventually


def two(lead):
    return {name: role(1, "OnFailure") for name in (lead, "Worker")}


KINDS = {
    "PyTorchJob": (pytorch(roles=two("Master")), "j-master-0"),
    "TFJob": (tf(specs=two("Chief")), "j-chief-0"),
    "XGBoostJob": (xgboost(specs=two("Master")), "j-master-0"),
    "PaddleJob": (paddle(specs=two("Master")), "j-master-0"),
    "MXJob": (mxnet(specs=two("Scheduler")), "j-scheduler-0"),
}


def running(api, document):
    job = api.create(document)
    wait_until_running(api, job, 2)
    return job, api.children(job)


@pytest.mark.parametrize(("document", "lead"), KINDS.values(), ids=KINDS)
def test_an_exit_0_after_a_workers_kill_runs_again(api, controller, nodes, document, lead):
    job, pods = running(api, document)
    nodes.exit("j-worker-0", 137, reason="OOMKilled")
    eventually(lambda: restarts(api, job)[0])

    nodes.exit(lead, 0)

    replacement(api, pods[lead])
    causes = restarts(api, job)[1]
    assert [each["charged"] for each in causes] == [True, False]
    assert all("j-worker-0" in each["cause"] and "OOMKilled" in each["cause"] for each in causes)
