"""Which pods get the agent, and what a job is told when its own may not."""

import pytest

from controller.agent.injection import add_agent, config_map
from controller.agent.spec_warnings import of_agent
from tests.support.jobs import mpi, pytorch, recovering, role
from tests.support.observations import parsed


def job_with(master, **settings):
    return recovering(pytorch(roles={"Master": master}), agent="true", **settings)


def built(document, role_name="Master"):
    job = parsed(document, handling=parsed(document).recovery.handling)
    pod = job.kind.pod(job, job.roles[role_name], 0)
    add_agent(job, job.roles[role_name], pod)
    return pod["spec"]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("PYTHONPATH=. torchrun train.py", "replaces PYTHONPATH"),
        ("export PYTHONPATH='/a b'; python train.py", "replaces PYTHONPATH"),
        ("env PYTHONPATH= python train.py", "replaces PYTHONPATH"),
        ("PYTHONPATH=${PYTHONPATH:-/src} python train.py", "replaces PYTHONPATH"),
        ("unset LD_PRELOAD PYTHONPATH; python train.py", "replaces PYTHONPATH"),
        ("env -u PYTHONPATH python train.py", "replaces PYTHONPATH"),
        ("env -i python train.py", "env -i"),
        ("python -I train.py", "python -I"),
        ("/usr/bin/python3.12 -X utf8 -uE train.py", "python -E"),
        ("python -W ignore -S train.py", "python -S"),
        ("PYTHONPATH=.:$PYTHONPATH python train.py", None),
        ('PYTHONPATH="$(cd src; pwd):${PYTHONPATH:-}" python train.py', None),
        ("PYTHONPATH=/src${PYTHONPATH:+:$PYTHONPATH} python train.py", None),
        ("MY_PYTHONPATH=. python -u train.py -S 3 -I", None),
        ("python -m pip install -I torch", None),
    ],
)
def test_a_command_that_may_lose_the_agent_is_warned_of(script, words):
    warnings = list(of_agent(parsed(job_with(role(command=script)))))

    assert [each.reason for each in warnings] == ["AgentMayNotLoad"] * bool(words)
    assert all(words in each.problem for each in warnings)


@pytest.mark.parametrize(
    ("master", "remedy"),
    [
        (role(), "Set `command`"),
        (
            role(
                command="train",
                container={"volumeMounts": [{"name": "data", "mountPath": "/trainwarden/"}]},
                volumes=[{"name": "data", "emptyDir": {}}],
            ),
            "Mount data elsewhere",
        ),
        (role(command="train", volumes=[{"name": "trainwarden-agent"}]), "Rename that volume"),
    ],
)
def test_a_pod_that_cannot_have_the_agent_is_left_alone_and_told_what_it_loses(master, remedy):
    document = job_with(master, hang_timeout="5m")

    [warning] = of_agent(parsed(document))

    assert warning.reason == "AgentNotAdded"
    assert remedy in warning.problem
    assert "hang-timeout ends a silent job only if" in warning.problem
    assert "run.sh" not in str(built(document))


def test_a_variable_with_an_odd_name_does_not_keep_the_agent_out():
    master = role(command="train", container={"env": [{"name": "a.b", "value": "c"}]})

    assert built(job_with(master))["containers"][0]["command"][1].endswith("/run.sh")


def test_only_a_launcher_gets_no_user_site_which_it_could_hand_to_other_pods():
    document = recovering(
        mpi(roles={"Launcher": role(command="x"), "Worker": role()}), agent="true"
    )
    files = set(config_map(parsed(document))["data"])

    def paths(role_name):
        volumes = built(document, role_name)["volumes"]
        [agent] = (each for each in volumes if each["name"] == "trainwarden-agent")
        return {item["path"] for item in agent["configMap"]["items"]}

    assert paths("Launcher") == files
    assert paths("Worker") > files | {"lib/python3.12/site-packages/usercustomize.py"}
