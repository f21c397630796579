"""The recovery annotations, and the controller's defaults for them."""

import pytest

from controller.api.failure_policy import Action, ExitCodes, Rule, parse_rules
from controller.api.recovery import NO_RECOVERY, Scope
from tests.support.jobs import job as any_job
from tests.support.jobs import mpi, pytorch, recovering, role
from tests.support.kinds import parsed

FAIL_ON_42 = (Rule(Action.FAIL_JOB, ExitCodes("In", (42,))),)
ELASTIC_HOROVOD = "horovodrun --host-discovery-script /etc/mpi/discover_hosts.sh python train.py"


def test_everything_is_off_unless_asked_for():
    assert parsed(pytorch()).recovery == NO_RECOVERY


def test_an_annotation_overrides_its_own_default_and_no_other():
    defaults = {f"trainwarden.io/{key}": "1m" for key in ("start-timeout", "sidecar-grace")}
    document = recovering(pytorch(), restart_scope="job", start_timeout="off")

    recovery = parsed(document, recovery_defaults=defaults).recovery

    assert recovery.handling.scope is Scope.JOB
    assert (recovery.start_timeout, recovery.sidecar_grace) == (None, 60)


def test_a_setting_at_fault_does_not_fall_back_on_the_default():
    defaults = {"trainwarden.io/force-delete-after": "1m"}
    job = parsed(recovering(pytorch(), force_delete_after="never"), recovery_defaults=defaults)
    assert job.faults
    assert job.recovery.force_delete_after is None


@pytest.mark.parametrize(
    "text",
    [
        "rules:\n- action: FailJob\n  onExitCodes: {operator: In, values: [42]}\n",
        "  - action: FailJob\r\n    onExitCodes:\r\n      values: [42]\r\n",
        '{\n\t"rules": [{"action": "FailJob", "onExitCodes": {"values": [42]}}]\n}',
    ],
)
def test_a_policy_may_be_yaml_or_json(text):
    assert parse_rules(text) == FAIL_ON_42


def rule(**fields):
    return {"failure_policy": [{"action": "Count", **fields}]}


FAULTY = [
    ({"restart_scopes": "job"}, "did you mean restart-scope?"),
    ({"restart_scope": "gang"}, "must be pod or job"),
    ({"recovery": "true"}, "must be auto or off"),
    ({"hang_timeout": "Auto"}, "nor auto or off"),
    ({"save_signal": "KILL"}, "HUP or off"),
    ({"start_timeout": "-1m"}, "not a duration"),
    ({"sidecar_grace": "9" * 400}, "not a duration"),
    ({"failure_policy": "FailJob"}, "must be a list of rules"),
    ({"failure_policy": "- {"}, "is not YAML or JSON: line"),
    ({"failure_policy": "- &a {action: Count}\n- *a"}, "alias"),
    ({"failure_policy": "[" * 4000}, "cannot be read"),
    ({"failure_policy": "- " * 5000}, "the limit is 8192"),
    ({"failure_policy": "- action: !!bool maybe"}, "cannot be read"),
    (rule(action="Fail"), "must be one of FailJob, Count, Ignore"),
    (rule(onReason=["OOMKilled"]), "did you mean onReasons?"),
    (rule(onReasons=[]), "at least one item"),
    (rule(onRoles=["Workers"]), "did you mean Worker?"),
    (rule(onExitCodes={"values": [0]}), "no failure"),
    (rule(onExitCodes={"values": [1], "containerName": "torch"}), "did you mean pytorch?"),
]


@pytest.mark.parametrize(("settings", "words"), FAULTY, ids=[words for _, words in FAULTY])
def test_a_malformed_annotation_is_a_fault_that_names_its_cause(settings, words):
    [fault] = parsed(recovering(pytorch(), **settings)).faults
    assert fault.path.startswith("metadata.annotations[trainwarden.io/")
    assert words in fault.problem


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[" * 4000 + "]" * 4000, "nested deeper"),
        ("- action: Count\n\tonRoles: [Worker]", "line 2 has a tab"),
        ("- action:\u00a0Count", "line 1 has a no-break space"),
    ],
    ids=["deep", "tab", "no-break space"],
)
def test_a_policy_that_cannot_be_read_is_refused_with_the_cause(text, words):
    with pytest.raises(ValueError, match=words):
        parse_rules(text)


def implied(document, **defaults):
    flags = {f"trainwarden.io/{key.replace('_', '-')}": text for key, text in defaults.items()}
    recovery = parsed(document, recovery_defaults=flags).recovery
    return {key.removeprefix("trainwarden.io/"): text for key, text in recovery.implied}


def test_auto_turns_everything_on_but_does_not_insist_on_the_agent():
    recovery = parsed(recovering(pytorch(), recovery="auto")).recovery
    handling = recovery.handling

    assert handling.keeps_pods and handling.avoids_nodes and handling.retries_by_cause
    assert handling.saves_before_stop and handling.saves_periodically and handling.resumes
    assert (recovery.hang_timeout_is_auto, recovery.save_timeout) == (True, 300)
    assert not recovery.needs_agent


def test_a_job_turns_a_default_of_auto_off():
    flags = {"trainwarden.io/recovery": "auto"}

    assert parsed(pytorch(), recovery_defaults=flags).recovery.handling.keeps_pods
    off = parsed(recovering(pytorch(), recovery="off"), recovery_defaults=flags)
    assert off.recovery == NO_RECOVERY


WITH_AGENT = {"hang-timeout", "save-before-stop", "save-periodically", "resume", "restart-in-place"}


@pytest.mark.parametrize(
    ("finer", "left_out"),
    [
        ({"hang_timeout": "off"}, {"hang-timeout"}),
        ({"resume": "false"}, {"resume"}),
        ({"restart_scope": "pod"}, {"restart-scope", "restart-in-place"}),
        ({"agent": "false"}, {"agent", *WITH_AGENT}),
    ],
)
def test_a_finer_setting_overrides_auto_wherever_it_is_set(finer, left_out):
    everything = implied(recovering(pytorch(), recovery="auto")).keys()

    assert everything - implied(recovering(pytorch(), **finer), recovery="auto").keys() == left_out
    assert everything - implied(recovering(pytorch(), recovery="auto"), **finer).keys() == left_out


def tf(roles, **spec):
    return any_job("TFJob", "tfReplicaSpecs", "tensorflow", "j", roles, **spec)


@pytest.mark.parametrize(
    ("document", "scope"),
    [
        (pytorch(), Scope.JOB),
        (mpi(), Scope.JOB),
        (tf(roles={"Worker": role(2)}), Scope.JOB),
        (pytorch(roles={"Worker": role(2)}, elasticPolicy={}), Scope.POD),
        (tf(roles={"Worker": role(2)}, enableDynamicWorker=True), Scope.POD),
        (tf(roles={"PS": role(), "Worker": role(2)}), Scope.POD),
        (tf(roles={"Worker": role(2), "Evaluator": role()}), Scope.POD),
        (mpi(roles={"Launcher": role(command=ELASTIC_HOROVOD), "Worker": role(2)}), Scope.POD),
    ],
)
def test_auto_restarts_the_whole_job_only_if_it_needs_every_replica(document, scope):
    job = parsed(recovering(document, recovery="auto"))

    assert (job.faults, job.recovery.handling.scope) == ((), scope)
    assert not job.recovery.restarts_alone


@pytest.mark.parametrize(
    ("settings", "flags", "warned"),
    [
        ({"resume": "true", "agent": "false"}, {}, ["resume"]),
        ({"hang_timeout": "auto", "agent": "false"}, {}, ["hang-timeout"]),
        ({"save_signal": "USR1", "save_before_stop": "off"}, {}, ["save-signal"]),
        ({"recovery": "auto"}, {"trainwarden.io/agent": "false"}, ["recovery"]),
        ({"recovery": "auto", "agent": "false"}, {}, []),
        ({"hang_timeout": "5m", "agent": "false"}, {}, []),
        ({"agent": "false"}, {"trainwarden.io/resume": "true"}, []),
        ({"recovery": "auto", "save_signal": "SIGUSR1"}, {}, []),
    ],
)
def test_an_annotation_that_another_setting_defeats_gets_a_warning(settings, flags, warned):
    document = pytorch(roles={"Master": role(restart="Never", command="train")})
    job = parsed(recovering(document, **settings), recovery_defaults=flags)

    paths = [each.path for each in job.kind.warnings(job)]

    assert paths == [f"metadata.annotations[trainwarden.io/{name}]" for name in warned]


@pytest.mark.parametrize(("settings", "waits"), [({"recovery": "auto"}, True), ({}, False)])
def test_a_launcher_whose_failure_would_restart_its_workers_waits_for_them(settings, waits):
    launcher = parsed(recovering(mpi(), **settings)).roles["Launcher"]

    assert [each.role for each in launcher.after] == ["Worker"] * waits
