"""The agent's ledger, its choice of a checkpoint, and its schedule of saves."""

import errno
import os
from pathlib import Path

import pytest

from tests.support.agent_modules import agent_module

ledgers, resume, schedules = map(agent_module, ("ledger", "resume", "schedule"))
folders, identity, status = map(agent_module, ("folders", "identity", "status"))
savers, peers, progress = map(agent_module, ("saver", "peers", "progress"))
Choice = resume.Choice


class Volume:
    def __init__(self, folder):
        self.folder, self.ledger = folder, ledgers.Ledger(folder / "ours/uid/key")
        self.ledger.write()

    def written(self, path, *, is_newer=True):
        path.mkdir(parents=True)
        (path / "state").write_text(path.name)
        moment = (self.ledger.folder / ledgers.NAME).stat().st_mtime + (60 if is_newer else -60)
        os.utime(path / "state", (moment, moment))
        return path

    def save(self, step, *, by_agent):
        folder, name = (self.ledger.folder, "step") if by_agent else (self.folder, "checkpoint")
        path = self.written(folder / f"{name}-{step}", is_newer=False)
        self.ledger.add(
            ledgers.Entry(path.name, step, str(path), by_agent, files=ledgers.files_of(path))
        )
        self.ledger.sweep()
        return path

    def options(self, choice=None):
        """The names of the checkpoints to try, and of those in notices."""
        entries, notices = resume.options_for(
            ledgers.Ledger(self.ledger.folder), choice or Choice()
        )
        names = entries and [Path(each.path).name for each in entries]
        return names, [(reason, Path(detail).name) for reason, detail in notices]

    def on_disk(self):
        return sorted(each.parent.name for each in self.folder.rglob("state"))


def newest(path):
    return Choice(str(path), True, path / "state" if (path / "state").exists() else None)


@pytest.fixture
def volume(tmp_path):
    return Volume(tmp_path)


def test_only_our_older_saves_are_deleted(volume):
    for step in range(1, 17):
        volume.save(step, by_agent=step % 2 == 1)

    assert volume.on_disk() == sorted(
        [*(f"checkpoint-{n}" for n in range(2, 17, 2)), "step-13", "step-15"]
    )
    volume.ledger.close()
    assert not any(name.startswith("step") for name in volume.on_disk())


def test_a_ledger_that_names_a_users_folder_as_ours_deletes_nothing(volume):
    theirs = volume.written(volume.folder / "checkpoint-1")
    volume.ledger.add(ledgers.Entry("../../../checkpoint-1", 1, str(theirs), True))

    for step in (2, 3, 4):
        volume.save(step, by_agent=True)

    assert volume.on_disk() == ["checkpoint-1", "step-3", "step-4"]


def test_a_save_that_failed_to_load_does_not_push_out_a_good_one(volume):
    for step in (1, 2):
        volume.save(step, by_agent=True)
    volume.ledger.mark_failed("step-2")

    volume.save(3, by_agent=True)

    assert volume.on_disk() == ["step-1", "step-3"]


def test_our_newest_stays_if_the_scripts_last_checkpoint_has_gone(volume):
    volume.save(1, by_agent=True)
    (volume.save(2, by_agent=False) / "state").unlink()

    volume.ledger.close()

    assert volume.on_disk() == ["step-1"]


@pytest.mark.parametrize(
    ("room", "expected"),
    [(4, ["step-2", "step-3"]), (3, ["step-2", "step-3"]), (2, ["step-2"])],
    ids=["plenty", "once the oldest has gone", "none for the script's next"],
)
def test_a_periodic_save_needs_room_for_two(volume, monkeypatch, room, expected):
    for step in (1, 2):
        volume.save(step, by_agent=True)
    size = volume.ledger.entries[-1].size
    monkeypatch.setattr(savers, "free_bytes", lambda _: (room - len(volume.on_disk())) * size)
    monkeypatch.setattr(savers, "notices", progress.Notices())
    monkeypatch.setattr(schedules, "_SHORTEST_INTERVAL", 0)
    (alone := peers.Peers(peers.LocalStore(), 0, 1, str(volume.ledger.folder))).join()
    writer = savers.Writer(lambda folder: volume.written(folder / "step-3"), 0, True)
    quiet = progress.Progress("lightning", 0, is_first_in_pod=False, step=2)

    savers.Saver(alone, volume.ledger, writer, quiet, periodic=True).between_steps(3)

    assert volume.on_disk() == expected


def test_another_runs_checkpoint_of_the_same_size_is_passed_over(volume):
    volume.save(1, by_agent=True)
    path = volume.save(2, by_agent=False)
    (path / "state").write_text("x" * len(path.name))

    assert volume.options() == (["step-1"], [("CheckpointPassedOver", "checkpoint-2")])


def test_a_script_that_means_the_newest_gets_ours_if_that_is_newer(volume):
    own = volume.save(1, by_agent=False)
    volume.save(2, by_agent=True)

    for choice in (newest(own), Choice(str(own))):
        assert volume.options(choice) == (["step-2", "checkpoint-1"], [])


def test_a_script_keeps_a_newer_checkpoint_that_we_did_not_see_finish(volume):
    volume.save(1, by_agent=True)
    unseen = volume.written(volume.folder / "checkpoint-2")

    assert volume.options(newest(unseen)) == (["checkpoint-2", "step-1"], [])
    assert volume.options() == (["step-1"], [])
    [first, _] = resume.options_for(volume.ledger, newest(unseen)).entries
    volume.ledger.mark_failed(first.id)
    assert volume.options(newest(unseen)) == (
        ["step-1"],
        [("CheckpointPassedOver", "checkpoint-2")],
    )


def test_the_checkpoint_that_the_job_began_from_is_the_last_resort(volume):
    origin = volume.written(volume.folder / "checkpoint-900", is_newer=False)
    volume.ledger.origin = str(origin)
    volume.ledger.write()
    (half := volume.folder / "checkpoint-1000").mkdir()

    assert volume.options(newest(half)) == (
        ["checkpoint-900"],
        [("CheckpointPassedOver", half.name)],
    )
    volume.save(950, by_agent=True)
    assert volume.options(newest(origin)) == (["step-950", "checkpoint-900"], [])


def test_a_first_attempt_is_left_to_the_script_even_with_half_a_checkpoint(tmp_path):
    ledger = ledgers.Ledger(tmp_path / "uid/key")

    assert resume.options_for(ledger, newest(tmp_path)) == (None, [])


@pytest.mark.parametrize(
    ("error", "function", "expected"),
    [
        (RuntimeError("size mismatch for weight"), "load", True),
        (FileNotFoundError(errno.ENOENT, "missing"), "load", True),
        (EOFError(), "load", True),
        (RuntimeError("size mismatch for weight"), "forward", False),
        (OSError(errno.ESTALE, "Stale file handle"), "load", False),
        (RuntimeError("CUDA out of memory"), "load", False),
        (MemoryError(), "load", False),
        (RuntimeError("NCCL error: remote process exited"), "load", False),
        (SystemExit(143), "load", False),
        (KeyboardInterrupt(), "load", False),
    ],
)
def test_only_the_checkpoints_own_fault_is_a_failed_load(error, function, expected):
    def load():
        raise error

    def forward():
        raise error

    with pytest.raises(type(error)):
        {"load": load, "forward": forward}[function]()

    assert resume.is_failed_load(error, ["load"]) is expected


def saves_in(seconds, cost, *, size=0, earlier=None, script_every=None):
    """When each periodic save begins, on a virtual clock."""
    schedule, now, times = schedules.Schedule(0, cost=earlier, size=size), 0, []
    while now < seconds:
        now += 1
        if script_every and now % script_every == 0:
            schedule.saved(now, cost, is_periodic=False)
        elif now >= schedule.due_at:
            times.append(now)
            now += cost
            schedule.saved(now, cost, is_periodic=True)
    return times


@pytest.mark.parametrize("cost", [1, 5, 60, 400])
def test_periodic_saves_take_3_percent_from_the_second_on(cost):
    times = saves_in(100_000, cost)

    shares = [n * cost / (at + cost) for n, at in enumerate(times, 1)]
    assert times[0] == 30
    assert max(shares[1:]) <= 0.03
    assert shares[-1] > 0.028


def test_cheap_saves_are_30_seconds_apart():
    assert saves_in(100, 0) == [30, 60, 90]


def test_the_first_save_follows_the_models_size_or_an_earlier_attempts_cost():
    assert saves_in(400, 6, size=3e9) == [194, 394]
    assert saves_in(700, 300, size=1e12) == [600]
    assert saves_in(200, 3, size=1e12, earlier=3)[0] == 97


def test_a_script_that_saves_often_gets_no_periodic_save():
    assert saves_in(1000, 2, earlier=2, script_every=60) == []


def test_our_folder_is_beside_the_scripts_unless_that_is_a_volumes_root(tmp_path, monkeypatch):
    assert folders.home_for(tmp_path / "new/out") == tmp_path / "new/out.trainwarden"
    assert folders.home_for(Path("/proc")) == Path("/proc/_trainwarden")
    monkeypatch.setenv("TRAINWARDEN_POD_FOLDERS", "/cache:/proc")
    assert folders.goes_with_pod(Path("/proc/a/b"))
    assert not folders.goes_with_pod(tmp_path)


@pytest.mark.parametrize(
    ("has_finished", "arguments", "is_same_launcher", "expected"),
    [
        (True, [], False, True),
        (False, ["--fold=2"], False, True),
        (False, [], False, False),
        (True, [], True, False),
    ],
    ids=["a loop", "a loop whose first fold failed", "a retry", "an elastic restart"],
)
def test_a_later_process_in_the_container(
    tmp_path, monkeypatch, has_finished, arguments, is_same_launcher, expected
):
    def process(invocation, argv):
        monkeypatch.setattr(identity, "_begun", set())
        monkeypatch.setattr(identity, "_invocation", lambda: invocation)
        monkeypatch.setattr("sys.argv", argv)
        return identity.begin("key")

    monkeypatch.setenv("TRAINWARDEN_SCRATCH", str(tmp_path))
    assert not process("1", [])
    if has_finished:
        identity.finish("key")

    assert process("1" if is_same_launcher else "2", arguments) is expected


def test_an_update_with_many_metrics_is_cut_to_one_write():
    metrics = ",".join(f'{{"name": "{n}{"x" * 80}", "value": "1"}}' for n in range(256))

    line = status.line_for(
        f'{{"trainerStatus": {{"progressPercentage": 900, "metrics": [{metrics}]}}}}'
    )

    assert 3900 < len(line) <= 4000
    assert f'"percent":100,"metrics":{{"0{"x" * 63}":"1"' in line
