"""`hang-timeout: auto`: from the agents' records to the moment at which a hang is ended."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from controller.api.logs import MARK
from controller.api.pace import Pace, Pauses, Stage
from tests.support.ranks import Logs

START = datetime(2026, 1, 1, tzinfo=UTC)
MINUTE, HOUR = 60, 3600
NAMES = ("worker-0", "worker-1")


class Training(Logs):
    """Two ranks that speak when the agent would. Rank 1 is the one that pauses."""

    def __init__(self, pauses=None, offset=0, **fields):
        super().__init__(*NAMES)
        self.now, self.step, self.fields = 0, 0, {"source": "transformers", "total": 9999} | fields
        self.clock = lambda: self.now
        self.detector = self.tracker(30, report_after=600, hang_timeout=1800)
        self.detector.watch = replace(self.detector.watch, pauses=pauses or Pauses())
        self._due, self._told_at = offset, 0
        self.tell_progress()

    @property
    def pace(self):
        return self.detector.findings.pace

    def say(self, rank, **fields):
        line = MARK + json.dumps({"rank": rank, "pid": 7} | fields)
        self.lines[NAMES[rank]].append((START + timedelta(seconds=self.now), line))

    def report(self, rank, event, **fields):
        joined = {"world": 2, "joined": True, "counted": True, "serial": self.now, "again": 30}
        self.say(rank, event=event, **joined | fields)

    def tell_progress(self, rate=1, **fields):
        self._told_at = self.now
        counts = {"step": self.step, "trained": self.now, "rate": rate}
        for rank in (0, 1):
            self.say(rank, event="progress", **self.fields | counts | fields)

    def tick(self):
        self.now += 1
        if self.now >= self._due:
            self._due = self.now + self.reader.poll(START)
        stall = self.detector.findings.stall
        return stall is not None and stall.is_past_timeout

    def trains(self, steps, seconds_each=1):
        for rank in (0, 1):
            self.report(rank, "moving")
        for _ in range(steps):
            for _ in range(seconds_each):
                assert not self.tick()
                for rank in (0, 1) if self.now % 30 == 0 else ():
                    self.report(rank, "heartbeat")
            self.step += 1
            if self.now >= self._told_at + 5:
                self.tell_progress(1 / seconds_each)
        self.tell_progress(1 / seconds_each)
        return self

    def pauses(self, seconds, *, is_busy=False):
        """Returns after how long the pause was taken for a hang, or None."""
        began, repeat_at = self.now, 10
        while (stalled := self.now - began) < seconds:
            if stalled >= repeat_at:
                again = min(max(stalled / 4, min(stalled, 15)), 30)
                repeat_at, times = stalled + again, {"stalled": stalled, "again": again}
                waits = {"waits": True, "group": "0", "number": 6, "groups": {"0": 6}}
                self.report(0, "stalled", still=stalled, **times, **waits)
                self.report(1, "stalled", still=stalled * (not is_busy), groups={"0": 5}, **times)
            if self.tick():
                return self.now - began
        return None


@pytest.mark.parametrize("offset", range(0, 15, 2))
def test_a_hang_among_steps_of_a_second_is_ended_in_about_a_minute(offset):
    job = Training(offset=offset).trains(100)

    assert MINUTE <= job.pauses(HOUR) <= MINUTE + 10
    assert job.pace == Pace(Stage.TRAINING, 1, has_framework=True)


@pytest.mark.parametrize("steps", [0, 4])
def test_a_job_whose_pace_is_not_known_gets_half_an_hour(steps):
    assert 30 * MINUTE <= Training().trains(steps).pauses(HOUR) <= 31 * MINUTE


@pytest.mark.parametrize("last", [{"is_over": True}, {"total": 100}])
def test_a_job_gets_half_an_hour_after_its_last_step(last):
    job = Training().trains(100)
    job.tell_progress(**last)

    assert 30 * MINUTE <= job.pauses(HOUR) <= 31 * MINUTE


def test_a_plain_loop_may_have_ended_so_its_hang_is_ended_only_just_before_nccl_would():
    job = Training(source="optimizer", total=None).trains(100)

    assert 8 * MINUTE <= job.pauses(HOUR) <= 9 * MINUTE


def test_a_long_evaluation_is_never_ended_and_raises_the_timeout():
    job = Training().trains(100)

    assert job.pauses(89, is_busy=True) is None

    assert 450 <= job.trains(20).pauses(HOUR) <= 450 + 35
    assert job.pace.longest_step == 90


def test_a_slow_first_step_says_nothing_of_the_pace():
    job = Training()
    assert job.pauses(10 * MINUTE) is None

    assert job.trains(1).trains(100).pauses(HOUR) <= MINUTE + 10


def test_steps_whose_records_were_missed_are_not_one_long_step():
    job = Training().trains(100)
    job.unreadable = set(NAMES)
    job.trains(50, seconds_each=3)
    for name in NAMES:
        del job.lines[name][:-1]
    job.unreadable = set()

    assert job.trains(60).pace.longest_step == 1


def test_ranks_that_torchrun_starts_again_have_no_pace_yet():
    job = Training().trains(100)

    job.report(1, "moving", pid=8)
    job.pauses(45)

    assert job.pace.stage is Stage.STARTING


def test_steps_that_the_agent_counts_outrank_counters_that_stand_still():
    job = Training().trains(100)
    for seconds in range(10, 10 * MINUTE, 10):
        job.step += 10
        job.tell_progress()
        for rank in (0, 1):
            job.report(rank, "stalled", stalled=seconds, still=seconds, waits=True)

        assert not any(job.tick() for _ in range(10))


def test_a_healthy_pause_is_not_mistaken_for_ever():
    pauses, ended = Pauses(), []
    while seconds := (job := Training(pauses).trains(100)).pauses(7 * MINUTE):
        ended.append(seconds // MINUTE)
        pauses = pauses.following(job.pace, has_hung=True)

    assert ended == [1, 3]


@pytest.mark.parametrize(
    ("longest", "timeout"), [(0, 60), (12, 60), (30, 150), (200, 480), (1000, 2000)]
)
def test_the_timeout_stays_below_nccls_where_the_pace_allows(longest, timeout):
    pace = Pace(Stage.TRAINING, longest, has_framework=True)
    stored = Pauses().following(pace, has_hung=False)

    assert Pauses().timeout(pace) == stored.timeout(replace(pace, longest_step=0)) == timeout
    assert Pauses().timeout(replace(pace, stage=Stage.FINISHING)) == max(timeout, 1800)
    assert (stored == Pauses()) == (timeout == 60)


def test_a_hang_at_the_start_does_not_delay_the_end_of_one_in_training():
    pauses = Pauses().following(Pace(), has_hung=True)

    assert pauses.timeout(Pace()) == 90 * MINUTE
    assert pauses.timeout(Pace(Stage.TRAINING, 1, has_framework=True)) == MINUTE
