"""A container's restart rule can restart its whole pod, which raises every restart count."""

import pytest

from tests.support.jobs import IMAGE, pytorch, role
from tests.support.observations import container, exited, pod, running, waiting
from tests.support.stories import Story

WORKER, REASON = "j-worker-0", "RestartingAllContainers"
# What the kubelet puts in place of each container's last exit, even of the one that failed.
REMOVED = {"terminated": {"exitCode": 137, "reason": REASON}}
RULE = {"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [88]}}
WITH_RULE = {"restartPolicy": "Never", "restartPolicyRules": [RULE]}


def story_of(main=None):
    others = {"sidecars": [{"name": "proxy", "image": IMAGE}]}
    others["initContainers"] = [{"name": "download", "image": IMAGE}]
    roles = {"Worker": role(1, "OnFailure", container=main, **others)}
    return Story(pytorch(roles=roles, policy={"backoffLimit": 3}), restarted(0, 0, 0))


def restarted(main, proxy, download, last=REMOVED, state=None):
    def status(name, restarts, state):
        return container(state, name, last=last if restarts else None, restarts=restarts)

    state = state or running()
    statuses = status("pytorch", main, state), status("proxy", proxy, state)
    init = [status("download", download, exited(0))]
    return pod(WORKER, "Running", *statuses, init=init, spec={"restartPolicy": "OnFailure"})


def spent(story):
    return sum(story.state.lifetime.container_restarts.values())


@pytest.mark.parametrize("main", [WITH_RULE, None], ids=["in the template", "from a webhook"])
def test_each_restart_of_the_pod_is_charged_once_however_its_updates_arrive(main):
    story, charged = story_of(main), []

    for counts in ((0, 1, 0), (0, 1, 1), (1, 1, 1), (1, 2, 2), (2, 2, 2)):
        story.see(restarted(*counts, state=waiting(REASON)))
        charged.append(spent(story))

    assert charged == [1, 1, 1, 2, 2]
    assert (story.state.lifetime.restart_count, story.job.status.finished) == (2, False)
    assert story.see(restarted(3, 3, 3)).shown == "Failed/BackoffLimitExceeded"


def test_a_container_that_restarts_alone_afterwards_costs_one_more():
    story = story_of(WITH_RULE).see(restarted(1, 1, 1))

    assert spent(story.see(restarted(2, 1, 1, last=exited(1)))) == 2


def test_without_that_action_the_restarts_of_all_containers_add_up():
    assert spent(story_of().see(restarted(1, 1, 0, last=exited(1)))) == 2
