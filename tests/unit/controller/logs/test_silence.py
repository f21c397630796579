"""When a silence counts, on virtual time."""

from collections import defaultdict
from dataclasses import replace

import pytest

from controller.api.logs import ProgressWatch, RankWatch
from controller.logs.ranks.detector import RankDetector
from controller.logs.reader import LogReader
from controller.logs.silence import SilenceDetector
from localcluster.log_server import render
from tests.support.observations import at, condition, pod

MINUTE, HOUR = 60, 3600
NAMES = ("master-0", "worker-0", "worker-1")


class Run:
    """A job that writes scripted lines, and a reader that polls it."""

    def __init__(
        self, timeout=None, pattern="", report_after=10 * MINUTE, agent=False, names=NAMES
    ):
        pods = {name: pod(name, conditions=[condition("PodScheduled")]) for name in names}
        stall_seconds = min(30, (timeout or HOUR) / 2)
        self.ranks = RankDetector(RankWatch(pods, "pytorch", 1, stall_seconds, None, timeout))
        watch = ProgressWatch(pods, "pytorch", 1, report_after, timeout, pattern, 0, False)
        self.silence = SilenceDetector(watch, self.ranks.period * agent)
        self.script = defaultdict(list)
        self.skew = defaultdict(int)
        self.rotated_at = self.requests = self.now = 0
        self.is_down = lambda: False
        # No request is answered before this time.
        self.held_until = 0
        detectors = [self.silence, self.ranks] if agent else [self.silence]
        self.reader = LogReader(detectors, self.read, lambda: self.now)

    def logs(self, name, times, text="step {} loss 0.1"):
        self.script[name] = sorted([*self.script[name], *((t, text.format(t)) for t in times)])
        return self

    def read(self, name, query):
        self.requests += 1
        self.now = max(self.now, self.held_until)
        written = (each for each in self.script[name] if self.rotated_at <= each[0] <= self.now)
        lines = [(at(time + self.skew[name]), text) for time, text in written]
        words = {key: str(value).replace("True", "true") for key, value in query.items() if value}
        return None if self.is_down() else render(lines, words)

    def until(self, end):
        """The time of the first silence that is reported, or None."""
        while self.now < end:
            pause = self.reader.poll(at(self.now))
            if self.silence.findings.silence:
                return self.now
            self.now += pause
        return None


def test_a_job_that_stops_is_reported_with_every_last_line():
    run = Run()
    for name, last in zip(NAMES, (60, 60, 50), strict=True):
        run.logs(name, range(0, last + 1, 10))

    assert 60 + 10 * MINUTE <= run.until(HOUR) <= 60 + 13 * MINUTE
    outputs = run.silence.findings.silence.outputs
    assert (outputs[-1].replica, outputs[-1].line) == ("worker-1", "step 50 loss 0.1")


@pytest.mark.parametrize("agent", [False, True])
@pytest.mark.parametrize("timeout", [5, 60, 75, 100, 130, 200, 30 * MINUTE])
@pytest.mark.parametrize("stops", [7, 100, 1234])
def test_a_timeout_is_never_early_and_at_most_half_as_late_again(timeout, stops, agent):
    run = Run(timeout, report_after=None, agent=agent)
    run.logs("master-0", [0]).logs("worker-1", range(stops + 1))
    assert stops + timeout <= run.until(2 * HOUR) <= stops + 1.5 * timeout


def test_the_time_that_a_read_waited_for_the_budget_is_no_silence():
    run = Run(MINUTE, report_after=None).logs("master-0", range(101))
    run.until(50)
    run.held_until = 100  # The next poll's read is held up until the job's last line.

    assert run.until(HOUR) >= 100 + MINUTE


def test_a_healthy_job_costs_one_request_per_poll_whichever_rank_logs():
    run = Run().logs("master-0", [0]).logs("worker-1", range(0, 5 * HOUR, 30))
    assert run.until(HOUR) is None
    before = run.requests
    assert run.until(5 * HOUR) is None
    assert run.requests - before == 4 * HOUR / run.silence.period


@pytest.mark.parametrize("timeout", [None, 8, 60, 100, 20 * MINUTE])
def test_a_pod_with_the_agent_costs_at_most_one_request_per_period(timeout):
    run = Run(timeout, agent=True, names=["master-0"]).logs("master-0", range(1000))
    assert run.until(900) is None
    assert 0.6 * 900 <= run.requests * run.ranks.period <= 900 + run.ranks.period


def test_a_reply_that_is_cut_short_does_not_hide_later_output():
    run = Run(MINUTE, agent=True, names=["master-0"]).logs("master-0", [0] * 3, "x" * 500_000)
    run.logs("master-0", range(1, 301, 10))
    assert 291 + MINUTE <= run.until(HOUR) <= 291 + 1.5 * MINUTE


def test_a_progress_bar_that_only_grows_is_output():
    run = Run(MINUTE, agent=True, names=["master-0"])
    for time in range(0, 600, 10):
        run.script["master-0"] = [(0, "Training\r" * time + "Training")]
        assert run.until(time + 10) is None


def test_a_job_that_never_logs_is_never_judged():
    assert Run(timeout=MINUTE).until(5 * HOUR) is None


def test_a_big_job_that_never_logs_rests_between_its_searches():
    run = Run(1, report_after=None, names=[f"worker-{index}" for index in range(1000)])
    assert run.reader.poll(at(0)) >= 3 * MINUTE


def test_a_long_start_is_no_silence_but_an_endless_one_is():
    def compiling():
        return Run().logs("master-0", range(8), "Loading shard {} of 8")

    assert compiling().logs("master-0", range(HOUR, 3 * HOUR, 20)).until(3 * HOUR) is None
    assert 4 * HOUR <= compiling().until(5 * HOUR) <= 4.2 * HOUR


def test_the_limit_follows_the_gaps_that_the_job_has_come_back_from():
    run = Run().logs("master-0", range(0, 6 * HOUR + 1, 30 * MINUTE), "epoch {}")
    assert 6 * HOUR + 4 * 30 * MINUTE <= run.until(12 * HOUR) <= 6 * HOUR + 6 * 30 * MINUTE


def test_a_log_that_is_rotated_or_unreadable_is_not_silent():
    rotated = Run(timeout=MINUTE).logs("master-0", range(100))
    rotated.until(100)
    rotated.rotated_at = 100
    assert rotated.until(HOUR) is None

    cut_off = Run(timeout=MINUTE).logs("master-0", range(100))
    cut_off.is_down = lambda: 100 < cut_off.now < HOUR
    assert cut_off.until(2 * HOUR) > HOUR + MINUTE / 2


def test_time_in_which_we_did_not_poll_does_not_count():
    run = Run(timeout=MINUTE).logs("master-0", range(100))
    run.until(100)
    run.now = HOUR
    assert run.until(2 * HOUR) > HOUR + MINUTE / 2


def test_a_busy_pod_whose_clock_is_behind_keeps_the_job_alive():
    run = Run(timeout=MINUTE).logs("master-0", [1]).logs("worker-0", range(0, HOUR, 10))
    run.skew["worker-0"] = -20 * MINUTE
    assert run.until(HOUR) is None


def test_with_a_pattern_only_a_new_step_is_progress():
    def chatty():
        return Run(MINUTE, r"step (\d+)").logs("master-0", range(0, HOUR, 3), "heartbeat {}")

    assert chatty().logs("master-0", range(0, HOUR, 20)).until(HOUR) is None
    stuck = (
        chatty()
        .logs("master-0", range(0, 101, 20))
        .logs("master-0", range(101, HOUR, 5), "step 100")
    )
    assert 160 <= stuck.until(HOUR) <= 190


@pytest.mark.parametrize(("counted", "pattern"), [("false", ""), ("true", "step")])
def test_an_agent_that_knows_of_no_progress_hides_no_silence(counted, pattern):
    line = '[trainwarden] {{"counted":' + counted + ',"where":"step (a.py:{})"}}'
    run = (
        Run(MINUTE, pattern).logs("master-0", range(101)).logs("master-0", range(5, HOUR, 9), line)
    )

    assert 160 <= run.until(HOUR) <= 190
    assert run.silence.findings.silence.outputs[0].line == "step 100 loss 0.1"


def test_a_quiet_job_whose_collectives_are_counted_is_not_silent():
    run = Run(MINUTE).logs("master-0", [0])
    run.logs("master-0", range(5, HOUR, 30), '[trainwarden] {{"counted":true}}')
    assert run.until(HOUR) is None


def test_progress_that_may_have_scrolled_past_is_assumed():
    run = Run(10, "^step")
    run.script["master-0"] = [(0, "step 0"), *((1 + n / 1000, "noise") for n in range(30_000))]
    assert run.until(30) is None


@pytest.mark.parametrize(("step", "is_silent"), [("{}", False), ("5", True)])
def test_a_new_step_in_an_agents_record_is_work(step, is_silent):
    record = '[trainwarden] {{"event":"progress","source":"optimizer","step":' + step + "}}"
    run = Run(MINUTE).logs("master-0", range(5)).logs("master-0", range(5, HOUR, 20), record)
    assert (run.until(HOUR) is not None) == is_silent


def test_the_automatic_timeout_never_ends_a_job_whose_agents_do_not_report():
    run = Run(MINUTE).logs("master-0", range(100))
    run.silence.watch = replace(run.silence.watch, needs_agents=True)

    assert run.until(HOUR) >= 10 * MINUTE
    assert not run.silence.findings.silence.is_past_timeout
