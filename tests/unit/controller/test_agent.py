"""Which pods get the agent, and what a job is told when its own may not."""

import pytest

from controller.agent.injection import add_agent, config_map
from controller.agent.spec_warnings import of_agent
from controller.logs.errors.report import read_log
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


def test_an_error_is_placed_in_the_script_and_not_in_the_agents_wrapper():
    frames = ("/app/train.py", "/trainwarden/agent/trainwarden_transformers.py")
    lines = [f'  File "{path}", line 8, in train' for path in frames]
    text = "\n".join(["Traceback (most recent call last):", *lines, "KeyError: 'loss'", ""])
    log = "".join(f"2026-01-01T00:00:00Z {line}\n" for line in text.splitlines())

    assert read_log(log.encode(), exit_code=1).error.location == "train.py:8"


HOOK = ["/bin/sh", "/trainwarden/agent/pre-stop.sh"]


@pytest.mark.parametrize(
    ("own", "grace", "expected"),
    [
        (None, 30, {"exec": {"command": [*HOOK, "25"]}}),
        (None, 600, {"exec": {"command": [*HOOK, "595"]}}),
        (None, 3, {"exec": {"command": [*HOOK, "2"]}}),
        (None, 1, None),
        ({"exec": {"command": ["a", "b c"]}}, 30, {"exec": {"command": [*HOOK, "15", "a", "b c"]}}),
        ({"sleep": {"seconds": 5}}, 30, {"exec": {"command": [*HOOK, "15", "sleep", "5"]}}),
        ({"httpGet": {"port": 80}}, 30, {"httpGet": {"port": 80}}),
    ],
)
def test_the_pre_stop_hook_leaves_time_for_the_users_own_and_for_sigterm(own, grace, expected):
    started = {"postStart": {"exec": {"command": ["true"]}}}
    container = {"lifecycle": started | ({"preStop": own} if own else {})}
    master = role(command="train", container=container, terminationGracePeriodSeconds=grace)
    document = job_with(master, save_before_stop="1m")

    lifecycle = built(document)["containers"][0]["lifecycle"]

    assert lifecycle == started | ({"preStop": expected} if expected else {})
    warned = [each for each in of_agent(parsed(document)) if "preStop" in each.problem]
    assert bool(warned) == ("httpGet" in (own or ()))


def variables_of(spec):
    return {each["name"]: each.get("value") for each in spec["containers"][0]["env"]}


def test_the_agent_alone_gets_no_hook_and_no_writable_volume():
    spec = built(job_with(role(command="train")))

    assert "lifecycle" not in spec["containers"][0]
    assert "TRAINWARDEN_JOB_UID" not in variables_of(spec)
    assert not any("emptyDir" in each for each in spec["volumes"])


def test_the_agent_is_told_which_folders_go_with_the_pod():
    sources = {"cache": "emptyDir", "own": "ephemeral", "data": "hostPath", "a b": "emptyDir"}
    mounts = [{"name": name[0], "mountPath": f"/{name}"} for name in sources]
    volumes = [{"name": name[0], source: {}} for name, source in sources.items()]
    master = role(command="train", container={"volumeMounts": mounts}, volumes=volumes)

    variables = variables_of(built(job_with(master, resume="true")))

    assert variables["TRAINWARDEN_POD_FOLDERS"] == "/:/dev:/dev/shm:/cache:/own"
    assert variables["TRAINWARDEN_RESUME"]
    assert "TRAINWARDEN_SAVE_PERIODICALLY" not in variables


def test_only_an_mpi_launchers_hook_asks_a_worker():
    roles = {"Launcher": role(command="x"), "Worker": role()}
    document = recovering(mpi(roles=roles), save_before_stop="1m")

    assert variables_of(built(document, "Launcher"))["TRAINWARDEN_HOSTFILE"] == "/etc/mpi/hostfile"
    assert "TRAINWARDEN_HOSTFILE" not in variables_of(built(document, "Worker"))
