"""`trainwarden stacks` where no rank answers. The nodes tier has those that do."""

import json

from tests.support.jobs import pytorch, recovering, role


def test_a_job_without_the_agent_is_told_how_to_turn_it_on(api, controller, cli):
    api.wait_for(api.create(pytorch()), "Running")

    result = cli("stacks", "j")

    assert result.returncode == 3
    assert 'trainwarden.io/agent: "true"' in result.stderr


def test_it_names_the_replicas_that_do_not_answer(api, controller, cli):
    job = api.create(recovering(pytorch(roles={"Master": role(command="train")}), agent="true"))
    api.wait_for(job, "Running")

    result = cli("stacks", "j", "--timeout=0s", "-o", "json")

    assert result.returncode == 3
    assert json.loads(result.stdout)["unanswered"] == ["master-0"]
