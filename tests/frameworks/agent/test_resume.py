"""Which checkpoint a later start begins from."""

import shutil

import pytest

SAVES_EVERY_4 = {"save_strategy": "steps", "save_steps": 4}


def test_a_crash_resumes_from_the_scripts_own_checkpoint(job):
    job.ranks = 2
    job.options = {"checkpoints": {"every_n_train_steps": 3}}
    if "transformers" in job.script.name:
        job.options = {"arguments": {"save_strategy": "steps", "save_steps": 3}}
    job.stop_at(2)
    crashed = job.end(crash_at=8, code=1)

    pod = job.end()

    assert (crashed.progress.step, crashed.progress.checkpoint.step) == (7, 6)
    assert (pod.progress.resumed.step, pod.progress.resumed.by_agent) == (6, False)
    assert pod.weights == job.unbroken()


def test_a_changed_checkpoint_is_passed_over(job):
    job.stop_at(2)
    newest = job.stop_at(3).progress.checkpoint.path
    [file] = (*job.volume.rglob("step-3-*/*.ckpt"), *job.volume.rglob("step-3-*/*/optimizer.pt"))
    file.write_bytes(file.read_bytes()[:100])

    pod = job.end()

    assert (pod.progress.first_step, pod.notices) == (2, {"CheckpointPassedOver": newest})


def test_a_checkpoint_that_failed_to_load_is_passed_over_but_not_for_a_lost_peer(job):
    job.stop_at(2)
    newest = job.stop_at(3).progress.checkpoint.path

    assert job.end(peer_lost_at=3, code=1).notices == {}
    assert job.end(unreadable_at=3, code=1).notices == {"CheckpointLoadFailed": newest}
    pod = job.end(unreadable_at=3)
    assert (pod.progress.first_step, pod.notices) == (2, {"CheckpointPassedOver": newest})


def test_another_job_begins_afresh(job):
    job.stop_at(3)

    pod = job.end(variables={"TRAINWARDEN_JOB_UID": "uid-2"})

    assert (pod.progress.first_step, pod.progress.resumed, pod.notices) == (0, None, {})
    assert job.our_saves() == [3]


@pytest.mark.parametrize("resume", ["last", True])
def test_a_script_that_asks_for_the_newest_is_not_broken_by_half_a_folder(transformers, resume):
    job, job.options = transformers, {"arguments": SAVES_EVERY_4}
    job.stop_at(6)
    (half := job.volume / "out/checkpoint-8").mkdir()
    shutil.copy(job.volume / "out/checkpoint-4/model.safetensors", half)

    pod = job.end(resume=resume)

    assert (pod.progress.first_step, pod.notices) == (6, {"CheckpointPassedOver": str(half)})


def test_a_script_that_names_a_checkpoint_gets_it(transformers):
    job, job.options = transformers, {"arguments": SAVES_EVERY_4}
    job.stop_at(9)

    pod = job.end(resume="out/checkpoint-4")

    assert pod.progress.resumed.step == 4
    assert "the script chooses" in pod.notices["NotCovered"]


def test_each_stage_resumes_its_own_and_one_that_has_ended_takes_no_step(transformers):
    stages = [{"max_steps": 6, **SAVES_EVERY_4}, {"output_dir": "other"}]
    job, job.options = transformers, {"stages": stages}
    job.stop_at(3, stage=1)

    pod = job.end()

    assert " of stage 0;" not in pod.text
    assert (pod.progress.first_step, pod.notices) == (3, {})
    assert pod.weights == job.unbroken()


def test_folds_that_cannot_be_told_apart_are_not_resumed(transformers):
    job, job.options = transformers, {"stages": [{}, {}]}
    job.stop_at(3, stage=1)

    pod = job.end()

    assert {each.first_step for each in pod.records("progress")} == {0}
    assert "Give each its own folder" in pod.notices["NotCovered"]


def test_other_settings_begin_afresh_and_say_so(transformers):
    transformers.stop_at(3)

    pod = transformers.end(arguments={"learning_rate": 0.5})

    assert pod.progress.first_step == 0
    assert "settings have changed" in pod.notices["NotCovered"]


def test_early_stopping_keeps_its_count_and_its_ending(transformers):
    evaluates = {"eval_strategy": "steps", "eval_steps": 2, "metric_for_best_model": "loss"}
    arguments = evaluates | {"save_strategy": "steps", "save_steps": 2}
    job, job.options = transformers, {"arguments": arguments, "patience": 2}
    job.stop_at(5)

    ended, again = job.end(), job.end()

    assert (ended.progress.step, ended.progress.total, ended.progress.is_over) == (6, 10, True)
    assert " of stage 0;" not in again.text
    assert ended.weights == again.weights == job.unbroken()


def test_the_tuners_trials_are_neither_counted_nor_resumed(lightning):
    lightning.options = {"tune": True}
    lightning.stop_at(6)

    pod = lightning.end()

    assert {each.first_step for each in pod.records("progress")} == {6}
    assert pod.weights == lightning.unbroken()


def test_ranks_that_do_not_share_the_folder_begin_afresh_together(job):
    job.ranks, folders = 2, [job.volume / "a", job.volume / "b"]
    for folder in folders:
        folder.mkdir()
    job.stop_at(3, folders=folders)
    # In a cluster, the same path leads to different volumes. Here the paths differ, and so only
    # the second rank's ledger is missing.
    pods = job.start(folders=folders)

    assert job.end(pods).weights == job.unbroken()
    assert [pod.progress.first_step for pod in pods] == [0, 0]
    assert "do not all see the same checkpoints" in pods[0].notices["NotCovered"]
