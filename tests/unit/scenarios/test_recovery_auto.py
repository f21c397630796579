"""`recovery: auto` on jobs of different shapes, and on those that cannot have the agent."""

import pytest

from controller.agent.injection import config_map_name
from controller.api.cause import Block
from controller.diagnosis.refusals import Refusal, Severity
from controller.kube.resources import CONFIG_MAPS
from controller.views.job_view import job_view
from tests.support.features.in_place import charges, ranks, replaced, running
from tests.support.jobs import pytorch, recovering, role
from tests.support.lifecycle import existing, replacement, uids, wait_for_attempt
from tests.support.observations import at, parsed, plan_for, stored
from tests.support.outcomes import wait_for_event
from tests.support.trainjobs import runtime, submit, trainer

AUTO = {"recovery": "auto"}


def test_a_crash_is_retried_in_place_under_never(api, controller, nodes):
    roles = {"Master": ranks(1, "Never"), "Worker": ranks(2, "Never")}
    job = api.create(recovering(pytorch(roles=roles), **AUTO))
    other = api.create(recovering(pytorch("off", roles), recovery="off"))
    first = running(api, job, 1)

    nodes.exit("j-worker-1", 139)
    nodes.exit("off-worker-1", 139)

    assert (replaced(api, job, first), charges(api, job)) == (set(), [True])
    api.wait_for(other, "Failed", "ReplicaFailed")


def test_a_job_without_a_command_is_warned_and_still_retried(api, controller, nodes):
    job = api.create(recovering(pytorch(roles={"Master": role(1, "Never")}), **AUTO))
    wait_for_attempt(api, job, 1, pods=1)

    nodes.exit("j-master-0", 139)

    wait_for_attempt(api, job, 2, pods=1)
    assert "nothing is saved or resumed" in wait_for_event(api, job, "AgentNotAdded")["message"]


def test_an_elastic_job_replaces_only_the_pod_that_failed(api, controller, nodes):
    policy = {"minReplicas": 1, "maxReplicas": 2}
    document = pytorch(roles={"Worker": ranks(2, "Never")}, elasticPolicy=policy)
    job = api.create(recovering(document, **AUTO))
    api.wait_for(job, "Running")
    first, failed = uids(api, job), existing(api, "j-worker-1")

    nodes.exit("j-worker-1", 139)

    replacement(api, failed)
    assert uids(api, job)["j-worker-0"] == first["j-worker-0"]


@pytest.mark.parametrize(
    ("rules", "reason", "ending"),
    [
        ([], "Error", "BackoffLimitExceeded"),
        ([], "OOMKilled", "ReplicaFailed"),
        ([{"name": "always", "action": "RestartJobSet"}], "OOMKilled", "BackoffLimitExceeded"),
    ],
)
def test_a_trainjob_keeps_its_own_limit_and_rules(api, controller, nodes, rules, reason, ending):
    node = trainer(container={"command": ["train"]}, pod={"restartPolicy": "Never"}, backoffLimit=0)
    job = submit(api, runtime(node, failurePolicy={"maxRestarts": 1, "rules": rules}), AUTO)

    for attempt in (1, 2) if ending == "BackoffLimitExceeded" else (1,):
        running(api, job, attempt, pods=2)
        nodes.exit("j-node-0-1", 137, reason=reason)

    api.wait_for(job, "Failed", ending)


def test_a_job_whose_config_map_is_refused_runs_and_explain_shows_what_is_left():
    job = parsed(recovering(pytorch(roles={"Master": ranks()}), **AUTO, resume="false"))
    job = stored(job, plan_for(job, logs={}, may_add_agent=True))

    def settings(job):
        return {each.name: (each.value, each.source) for each in job_view(job, [], at(1)).settings}

    assert settings(job)["hang-timeout"] == ("auto", "recovery")
    why = Severity.WAITING, Block.QUOTA_EXCEEDED, "no room"
    refusal = Refusal(*why, CONFIG_MAPS, config_map_name(job), 0, at(0), at(1))
    job = stored(job, plan_for(job, logs={}, may_add_agent=True, refusal=refusal))

    assert not job.state.run.handling.agent
    assert settings(job) == {
        "recovery": ("auto", "job"),
        "resume": ("false", "job"),
        "restart-scope": ("job", "recovery"),
        "avoid-bad-nodes": ("true", "recovery"),
    }
