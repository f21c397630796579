"""A planned stop waits for the ranks to save, within a bound, and a save is never a success."""

import json

import pytest

from controller.api import labels
from tests.support.api import condition, state
from tests.support.features.in_place import marks, ranks, running, set_script, stored
from tests.support.jobs import pytorch, recovering
from tests.support.lifecycle import annotate, becomes, counts, existing, set_policy, uids
from tests.support.progress import record

PODS = ("j-master-0", "j-worker-0", "j-worker-1")
CHECKPOINT = {"step": 41, "path": "/out/step-41", "by_agent": True}


def training(api, policy=None, **settings):
    roles = {"Master": ranks(), "Worker": ranks(2)}
    settings = settings or {"recovery": "auto"}
    job = api.create(recovering(pytorch("j", roles, policy=policy or {}), **settings))
    api.wait_for_pods(job, 3, "Running")
    api.wait_for(job, "Running")
    return job


def ask(api, job, action, token="/token"):
    annotate(api, job, {action: job["metadata"]["uid"] + token})


def drain(api, _):
    """As a preStop hook does, the kubelet leaves the container running."""
    set_script(api, "j-master-0", "manual")
    api.delete(existing(api, "j-master-0"))


STOPS = {
    "suspend": lambda api, job: set_policy(api, job, suspend=True),
    "restart": lambda api, job: ask(api, job, labels.RESTART),
    "cancel": lambda api, job: ask(api, job, labels.CANCEL, ""),
    "deadline": lambda api, job: set_policy(api, job, activeDeadlineSeconds=0),
    "drain": drain,
}
each_stop = pytest.mark.parametrize("stop", STOPS.values(), ids=STOPS)


def answer(controller, result, request=1, **fields):
    record = json.dumps({"event": "save", "request": request, "result": result, **fields})
    for name in PODS:
        controller.write_log(name, f"[trainwarden] {record}")


def is_left_running(api, name="j-worker-1"):
    pod = api.children({"metadata": {"name": "j"}}).get(name)
    signs = (labels.STOP_ATTEMPT, labels.STOP_REQUESTED_AT)
    return bool(
        pod
        and "deletionTimestamp" not in pod["metadata"]
        and not any(each in pod["metadata"]["annotations"] for each in signs)
    )


def was_stopped(api, uid):
    return uids(api, {"metadata": {"name": "j"}}).get("j-worker-1") != uid or not is_left_running(
        api
    )


def news(api, job):
    return [(e["reason"], e["message"]) for e in api.events(job) if e["reason"].startswith("Sav")]


@each_stop
def test_no_pod_is_stopped_until_the_ranks_have_saved(api, controller, stop):
    job = training(api, {"ttlSecondsAfterFinished": 600})
    uid = uids(api, job)["j-worker-1"]
    stop(api, job)
    answer(controller, "accepted")
    api.sleep(80)
    controller.restart()
    api.sleep(15)

    assert marks(api, "j-worker-1")[labels.SAVE_REQUEST] == "1 420"
    assert not was_stopped(api, uid)
    # Kueue would give the GPUs away if the job had ended, or had no active pod.
    assert state(api.refresh(job)) != "Failed"
    assert counts(api, job)["Worker"]["active"] == 2

    answer(controller, "saved", checkpoint=CHECKPOINT)
    api.sleep(3.2)

    assert was_stopped(api, uid)
    assert news(api, job) == [
        ("Saving", "Saving a checkpoint before its pods are stopped, which waits for at most 5m0s"),
        ("Saved", "Saved step 41 in /out/step-41"),
    ]
    reasons = {each["reason"] for each in api.events(job)}
    assert not reasons & {"RestartInPlaceTimeout", "PodsLeftRunning"}


@each_stop
@pytest.mark.parametrize(
    ("answers", "seconds", "reason"),
    [
        ([], 10, "SaveNoAnswer"),
        (["accepted"], 12, "SaveTimedOut"),
        (["accepted", "failed"], 0.5, "SaveFailed"),
        (["declined"], 0.5, "SaveDeclined"),
        (["accepted", "declined"], 12, "SaveTimedOut"),
    ],
)
def test_a_save_that_goes_wrong_is_reported_and_never_blocks_the_stop(
    api, controller, stop, answers, seconds, reason
):
    job = training(api, recovery="auto", save_before_stop="12s")
    uid = uids(api, job)["j-worker-1"]
    answer(controller, "saved", request=0)
    stop(api, job)
    for each in answers:
        answer(controller, each)

    api.sleep(seconds - 0.3)
    assert not was_stopped(api, uid)
    api.sleep(0.6)
    assert was_stopped(api, uid)
    assert [each for each, _ in news(api, job)] == ["Saving", reason]


def test_a_ttl_waits_for_the_save(api, controller):
    job = training(api, {"ttlSecondsAfterFinished": 0})
    STOPS["cancel"](api, job)
    answer(controller, "accepted")
    api.sleep(60)
    assert is_left_running(api)

    answer(controller, "saved")
    becomes(lambda: api.refresh(job), None)


def test_a_start_timeout_does_not_count_the_save(api, controller):
    job = training(api, recovery="auto", start_timeout="20s")
    STOPS["restart"](api, job)
    answer(controller, "accepted")
    api.sleep(60)
    answer(controller, "saved")

    running(api, job, 2)


@pytest.mark.parametrize(("seconds", "has_saved"), [(20.1, True), (20.1, False), (63.1, True)])
def test_the_wait_ends_with_the_drained_pod(api, controller, nodes, seconds, has_saved):
    job = training(api)
    drain(api, job)
    answer(controller, "accepted")
    api.sleep(seconds)
    if has_saved:
        answer(controller, "saved", checkpoint=CHECKPOINT)
    nodes.exit("j-master-0", 143)
    api.sleep(2)

    assert not is_left_running(api)
    assert news(api, job)[-1][0] == ("Saved" if has_saved else "SaveInterrupted")


@pytest.mark.parametrize(("step", "result"), [(41, "Saved"), (42, "SaveInterrupted")])
def test_pods_that_are_all_drained_never_answer_but_their_hooks_save(
    api, controller, nodes, step, result
):
    job = training(api)
    drain(api, job)
    for name in PODS[1:]:
        set_script(api, name, "manual")
        api.delete(existing(api, name))

    api.sleep(1)
    for name in PODS:
        controller.write_log(name, record(step, trained=30, checkpoint=CHECKPOINT))
    for name in PODS:
        nodes.exit(name, 143)
    api.sleep(5)

    assert [reason for reason, _ in news(api, job)] == ["Saving", result]


def test_nothing_waits_after_a_crash(api, controller, nodes):
    job = training(api, recovery="auto", failure_policy=[{"action": "Count"}])
    nodes.exit("j-worker-0", 1)

    running(api, job, 2)
    assert news(api, job) == []


@each_stop
def test_nothing_waits_without_the_setting(api, controller, stop):
    job = training(api, recovery="auto", save_before_stop="off")
    uid = uids(api, job)["j-worker-1"]
    stop(api, job)

    assert was_stopped(api, uid)
    assert news(api, job) == []


def test_nothing_waits_once_the_setting_is_turned_off(api, controller):
    job = training(api)
    uid = uids(api, job)["j-worker-1"]
    annotate(api, job, {labels.SAVE_BEFORE_STOP: "off"})
    STOPS["suspend"](api, job)

    assert was_stopped(api, uid)
    assert news(api, job) == []


@pytest.mark.parametrize("stop", ["suspend", "restart", "cancel", "deadline"])
def test_a_script_that_exits_with_0_on_its_signal_has_not_succeeded(api, controller, nodes, stop):
    job = training(api, save_signal="SIGUSR1")
    STOPS[stop](api, job)
    answer(controller, "signalled")
    api.sleep(1)
    for name in PODS[:2]:
        nodes.exit(name, 0)
    api.sleep(30)
    assert is_left_running(api)
    nodes.exit(PODS[2], 0)
    api.sleep(10)

    assert not any(condition(each, "Succeeded") for each in api.history(job))
    assert news(api, job)[-1] == ("SaveSignalled", "The script had 31s to save after SIGUSR1")


def test_a_job_that_is_resumed_while_it_saves_still_saves_and_runs_again(api, controller):
    job = training(api)
    set_policy(api, job, suspend=True)
    answer(controller, "accepted")
    set_policy(api, job, suspend=False)
    api.sleep(20)
    assert is_left_running(api)
    answer(controller, "saved")
    running(api, job, 2)

    set_policy(api, job, suspend=True)
    api.sleep(5)
    assert marks(api, "j-master-0")[labels.SAVE_REQUEST] == "2 420"
    assert is_left_running(api), "the answer to the first request was taken for the second's"


def test_a_requested_checkpoint_stops_nothing(api, controller):
    job = training(api)
    ask(api, job, labels.CHECKPOINT)
    answer(controller, "saved", checkpoint=CHECKPOINT)
    api.sleep(5)

    assert {marks(api, name)[labels.SAVE_REQUEST] for name in PODS} == {"1 0"}
    assert (state(api.refresh(job)), is_left_running(api)) == ("Running", True)
    assert stored(api, job)["latestSave"]["request"] == "token"
    assert [each for each, _ in news(api, job)] == ["Saving", "Saved"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [({"agent": "true"}, "recovery: auto"), ({"save_signal": "USR1"}, "saves on a signal")],
)
def test_a_checkpoint_that_cannot_be_made_says_why(api, controller, settings, words):
    job = training(api, **settings)
    ask(api, job, labels.CHECKPOINT)
    api.sleep(5)

    [(reason, message)] = news(api, job)
    assert (reason, words in message) == ("SaveDeclined", True)
    assert labels.SAVE_REQUEST not in marks(api, "j-master-0")


def test_a_log_that_cannot_be_read_is_not_taken_for_silence_at_once(api, controller):
    job = training(api)
    STOPS["suspend"](api, job)

    api.sleep(29)
    assert is_left_running(api)
    api.sleep(2)
    assert not is_left_running(api)


def test_drains_in_a_row_get_no_back_off_once_the_job_has_saved(api, controller, nodes):
    job = training(api)
    for number in range(1, 8):
        drain(api, job)
        answer(controller, "saved", request=number)
        api.sleep(1)
        set_script(api, "j-master-0", "run")
        began = api.monotonic()

        running(api, job, number + 1)
        assert api.monotonic() - began < 5
