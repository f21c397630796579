"""Saves on request, from the preStop hook and from time to time, and what training sees of them."""

import os
import signal

PERIODIC = {"TRAINWARDEN_SAVE_PERIODICALLY": "true"}
# A save is then due after every step.
EAGER = {"schedule._SHORTEST_INTERVAL": 0, "schedule._SHARE": 1}
SAVES_EVERY_4 = {"save_strategy": "steps", "save_steps": 4, "save_total_limit": 2}


def test_a_save_without_a_hold_changes_nothing(job):
    job.ranks = 2
    pods = job.paused_at(2)

    answer = job.save(pods, hold=0)

    assert (answer.result, answer.checkpoint.step, answer.checkpoint.by_agent) == ("saved", 2, True)
    assert job.end(pods).weights == job.unbroken()
    assert [each.result for each in pods[1].answers(1)] == ["accepted", "saved"]


def test_a_hold_is_no_stall_and_answers_at_once_and_ends(job):
    job.ranks = 2
    pod, _ = pods = job.paused_at(2, variables={"TRAINWARDEN_STALL_SECONDS": 0.5})
    job.save(pods, hold=2)
    pod.ask(2, hold=0)

    assert pod.answer(2, is_last=False).checkpoint.step == 2
    assert "step 3 " not in pod.text
    assert job.end(pods).weights
    during_hold = pod.text.partition('"saved"')[2].partition("step 3 ")[0]
    assert '"heartbeat"' in during_hold
    assert '"stalled"' not in during_hold


def test_a_save_that_fails_on_one_rank_costs_neither_training_nor_the_last_save(job):
    job.ranks = 2
    job.stop_at(2)
    pods = job.paused_at(3, disk_full_at=3)

    answer = job.save(pods, hold=0)

    assert answer.result == "failed"
    assert "No space left" in answer.why
    assert job.end(pods).weights == job.unbroken()
    assert job.our_saves() == [2]


def test_the_hook_of_one_pod_saves_the_whole_job(job):
    job.ranks = 2
    pods = job.paused_at(3)
    state = pods[1].folder / f"scratch/rank-{pods[1].process.pid}"
    # These few steps can be over before the agent's thread has first shown that it could save.
    pods[1].until(state.exists)

    hook = pods[1].pre_stop()
    pods[1].until(lambda: state.read_text() == "saving\n")
    job.go(pods)

    assert hook.wait(20) == 0
    assert [pod.until(lambda pod=pod: pod.progress.checkpoint).step for pod in pods] == [3, 3]
    pods[0].ask(1)
    assert pods[0].answer(1, is_last=False).result == "saved"
    assert pods[0].pre_stop().wait(2) == 0
    for pod in pods:
        pod.kill(signal.SIGTERM)
    assert [pod.wait() for pod in pods] == [143, 143]
    assert job.end().progress.first_step == 3


def test_the_hook_does_not_wait_for_a_rank_whose_peer_is_frozen(transformers):
    job, job.ranks = transformers, 2
    pods = job.paused_at(4, constants={"progress._SHORTEST_PATIENCE": 1})
    os.kill(pods[1].process.pid, signal.SIGSTOP)
    job.go(pods)

    assert pods[0].pre_stop(600).wait(10) == 0
    assert pods[1].pre_stop(600).wait(10) == 0
    assert job.our_saves() == []


def test_a_request_during_the_last_step_is_answered(transformers):
    pods = transformers.paused_at(10)

    assert transformers.save(pods).why == "the script's training has ended"
    assert transformers.end(pods).weights


def test_periodic_saves_keep_the_two_newest_and_leave_the_scripts_own_alone(transformers):
    job, job.options = transformers, {"arguments": SAVES_EVERY_4, "constants": EAGER}
    job.options["seconds"] = 0.02
    pods = job.paused_at(8, variables=PERIODIC)

    assert job.our_saves() == [6, 7]
    job.go(pods)
    assert job.end(pods).weights == job.unbroken()
    assert "listed ['checkpoint-10', 'checkpoint-8']" in pods[0].text
    assert job.our_saves() == []


def test_the_newest_save_outlasts_a_training_that_saves_nothing_itself(lightning):
    lightning.end(variables=PERIODIC, constants=EAGER, seconds=0.02)

    assert lightning.our_saves() == [11]


def test_weights_that_have_diverged_push_out_no_save(job):
    pod = job.end(variables=PERIODIC, constants=EAGER, seconds=0.02, nan_from=4, crash_at=8, code=1)

    assert job.our_saves() == [2, 3]
    assert pod.progress.loss == "nan"


def test_a_periodic_save_that_fails_is_reported(transformers):
    pod = transformers.end(variables=PERIODIC, constants=EAGER, seconds=0.02, disk_full_at=9)

    assert "No space left" in pod.notices["SaveFailed"]


def test_a_folder_that_goes_with_the_pod_gets_a_warning_and_no_periodic_save(job):
    mounts = ":".join(map(str, job.volume.parents))
    [pod] = job.paused_at(
        5, variables=PERIODIC | {"TRAINWARDEN_POD_FOLDERS": mounts}, constants=EAGER
    )

    assert pod.notices["FolderNotPersistent"].startswith(str(job.volume))
    assert job.our_saves() == []


def test_training_goes_on_if_a_rank_does_not_take_part(job):
    job.ranks = 2
    pods = job.paused_at(6, variables=PERIODIC, constants=EAGER, last_rank_has_no_agent=True)
    pods[0].ask(1)

    assert pods[0].answer(1).why == "not every rank has a working agent"
    job.go(pods)
    assert job.end(pods).notices == {"NotCovered": "not every rank has a working agent"}
    assert job.our_saves() == []


def test_training_goes_on_if_the_agent_breaks_in_one_rank(transformers):
    job, job.ranks = transformers, 2
    # Only rank 0 makes the folder for a save.
    broken = EAGER | {"saver.free_bytes": None, "training._DOUBT_SECONDS": 0}

    pod = job.end(variables=PERIODIC, constants=broken, seconds=0.02)

    assert pod.weights == job.unbroken()
    assert pod.notices["NotCovered"].startswith("the agent failed with TypeError")


def test_short_steps_between_rare_checks_are_saved_at_one_step(transformers):
    job, job.ranks = transformers, 2
    job.options = {"constants": {"peers._LONGEST_INTERVAL": 2}, "arguments": {"max_steps": 10**6}}
    pods = job.start()
    pods[0].until_printed("step 100 ")

    assert pods[1].pre_stop().wait(20) == 0

    saved = [pod.until(lambda pod=pod: pod.progress.checkpoint).step for pod in pods]
    assert saved == [pods[0].progress.step] * 2
    assert all(f"step {saved[0] + 1} " not in pod.text for pod in pods)
