"""Both detectors on a log that holds progress bars back, as a real node does. Time is virtual."""

import json

import pytest

from controller.api.logs import MARK, BlindSpot, ProgressWatch, RankWatch
from controller.logs.lines import RawLine, split_lines
from controller.logs.ranks.detector import RankDetector
from controller.logs.reader import LogReader
from controller.logs.records import without_records
from controller.logs.silence import SilenceDetector
from controller.logs.steps import step_in
from tests.support.container_log import ContainerLog
from tests.support.observations import at, condition, pod
from trainwarden.logs.printing import last_redraw

MINUTE, HOUR = 60, 3600
FOREVER = 10**9


def bar(every=1, until=FOREVER, stream="stderr", total=9000):
    def draw(now):
        if now % every == 0 and now <= until:
            yield stream, f"\r 10%|#         | {now // every}/{total} [00:10<01:30,  1.00it/s]"

    return draw


def says(text, every=FOREVER, until=FOREVER):
    def write(now):
        if now % every == 0 and now <= until:
            yield "stdout", text.format(now) + "\n"

    return write


def agent(stalls_at=FOREVER, limit=30, **fields):
    """One rank that counts collectives until they stop, and then stands on one line."""

    def report(now):
        stalled = now - stalls_at
        times = {"stalled": stalled, "still": stalled, "again": 10, "pace": 1}
        record = {"rank": 0, "world": 1, "joined": True, "counted": True, "serial": now}
        if stalled >= 10 and stalled % 10 == 0:
            record |= {"event": "stalled", "where": "step (a.py:3)", **times, **fields}
            yield "stdout", f"\n{MARK}{{}}\n"
        elif stalled < 10 and now and now % limit == 0:
            record |= {"event": "heartbeat", "again": limit}
        else:
            return
        yield "stderr", f"\n{MARK}{json.dumps(record)}\n"

    return report


class Job:
    def __init__(self, *writers, timeout=None, pattern="", has_agent=False, report_after=600):
        pods = {"master-0": pod("master-0", conditions=[condition("PodScheduled")])}
        limit = min(30, (timeout or HOUR) / 2)
        watch = RankWatch(pods, "pytorch", 1, limit, report_after, timeout, pattern=pattern)
        self.ranks = RankDetector(watch)
        watch = ProgressWatch(pods, "pytorch", 1, report_after, timeout, pattern, 0, False)
        self.silence = SilenceDetector(watch, self.ranks.period * has_agent)
        self.writers, self.log, self.now, self._due = writers, ContainerLog(), 0, 3
        detectors = [self.silence, self.ranks] if has_agent else [self.silence]
        self.reader = LogReader(detectors, lambda _, query: self.log.read(query), lambda: self.now)
        self.reported_at = self.ended_at = self.found = None

    def run(self, end):
        while self.now < end and self.ended_at is None:
            for stream, text in (each for write in self.writers for each in write(self.now)):
                self.log.write(at(self.now), text, stream)
            if self.now >= self._due:
                self._due = self.now + self.reader.poll(at(self.now))
                if found := self.ranks.findings.stall or self.silence.findings.silence:
                    self.found, self.reported_at = found, self.reported_at or self.now
                    self.ended_at = self.now if found.is_past_timeout else None
            self.now += 1
        return self

    @property
    def blind_spots(self):
        spots = {**self.silence.findings.blind_spots, **self.ranks.findings.blind_spots}
        return {spot for spot, has in spots.items() if has}


@pytest.mark.parametrize(
    "beside",
    [
        says("starting"),
        says("0/9000 [starting]"),
        says("Epoch 1/10"),
        says("{{'loss': '0.{}', 'epoch': '0.1'}}", every=5, until=50),
        says("Loading shard {} of 8", every=1, until=8),
        says("[{}/8] Building CUDA object", every=1, until=8),
        says("rank {}: batch size 8", every=1, until=8),
    ],
)
@pytest.mark.parametrize("pattern", ["", r"(\d+)/9000"])
def test_without_the_agent_a_bar_is_never_ended_or_reported_and_the_job_says_so(beside, pattern):
    job = Job(beside, bar(every=8), timeout=MINUTE, pattern=pattern).run(2 * HOUR)
    assert job.reported_at is None
    assert BlindSpot.TIMEOUT in job.blind_spots


def test_without_the_agent_a_bar_among_lines_of_steps_disarms_the_timeout():
    def evaluation(now):
        if now == 20:
            yield "stderr", "\r1/2 [00:01<00:01]\r2/2 [00:02<00:00]\n"

    lines = says("step {}", every=5, until=30)
    assert Job(lines, evaluation, timeout=MINUTE).run(600).ended_at is None
    job = Job(lines, timeout=MINUTE).run(600)
    assert (90 <= job.ended_at <= 120, job.blind_spots) == (True, set())


@pytest.mark.parametrize(
    "line",
    [
        "step {} loss 0.3",
        "global_step={}",
        " [2026-01-01 10:00:00] iteration       {}/    1000 | lm loss: 1.2E+00 |",
        "Train Epoch: 1 [{}/60000 (0%)]\tLoss: 2.3",
    ],
)
def test_lines_of_steps_arm_the_timeout_even_after_a_downloads_bar(line):
    def download(now):
        if now == 0:
            yield "stderr", "\r1/2 [00:01<00:01]\r2/2 [00:02<00:00]\n"

    assert Job(download, says(line, every=5, until=30), timeout=MINUTE).run(600).ended_at


def test_a_bar_that_has_stopped_is_reported_in_the_end_with_the_doubt():
    job = Job(bar(until=2000)).run(2 * HOUR)
    assert HOUR < job.reported_at < 2000 + 1.2 * HOUR
    assert job.found.may_be_bar


def test_a_pattern_follows_a_bar_that_is_longer_than_one_reply():
    def wide(now):
        if now < 600:
            yield "stderr", f"\r{now}/9000 [{' ' * 4000}]"

    job = Job(wide, pattern=r"(\d+)/9000").run(3 * HOUR)
    [last] = job.found.outputs  # The runtime still holds the last three redraws.
    assert (last.line[:3], job.reported_at > 600 + HOUR - 10) == ("596", True)


@pytest.mark.parametrize("stream", ["stderr", "stdout"])
@pytest.mark.parametrize("pattern", ["", r"(\d+)/9000"])
def test_a_bar_outranks_frozen_counters_until_it_stops_too(stream, pattern):
    writers = agent(stalls_at=100), bar(until=1000, stream=stream)
    job = Job(*writers, timeout=2 * MINUTE, pattern=pattern, has_agent=True).run(HOUR)
    assert 1000 < job.reported_at <= 1000 + 90
    assert 1000 + 2 * MINUTE <= job.ended_at <= 1000 + 3 * MINUTE


def test_steps_that_are_logged_seldom_outrank_frozen_counters():
    job = Job(agent(stalls_at=100), says("step {}", every=50), timeout=300, has_agent=True)
    assert job.run(HOUR).ended_at is None
    assert job.ranks.findings.stall is None


@pytest.mark.parametrize("stops", range(100, 130, 4))
@pytest.mark.parametrize("stream", ["stderr", "stdout"])
def test_a_hang_behind_a_bar_is_named_within_30_seconds(stops, stream):
    writers = agent(stalls_at=stops), bar(until=stops, stream=stream)
    job = Job(*writers, timeout=5 * MINUTE, has_agent=True).run(HOUR)
    assert stops < job.reported_at <= stops + 30
    assert stops + 5 * MINUTE <= job.ended_at <= stops + 5.5 * MINUTE
    assert "step (a.py:3)" in job.found.message


def test_a_job_that_repeats_its_last_step_is_still_hung():
    writers = agent(stalls_at=100), says("still at step 7", every=3)
    assert Job(*writers, timeout=MINUTE, has_agent=True).run(600).ended_at


def test_a_pattern_does_not_end_a_job_whose_ranks_work_but_reports_it_later():
    writers = agent(), bar(until=100), bar(total=50)
    job = Job(*writers, timeout=MINUTE, pattern=r"(\d+)/9000", has_agent=True).run(HOUR)
    assert (job.ended_at, job.found.is_working) == (None, True)
    assert job.reported_at >= 100 + 10 * MINUTE


def test_a_timeout_that_was_lowered_under_running_agents_ends_no_working_job():
    assert Job(agent(limit=30), timeout=10, has_agent=True).run(600).reported_at is None


def test_a_bar_that_fills_parts_between_records_leaves_the_log_readable():
    def wide(now):
        yield "stdout", f"\r{min(now, 3000)}/9000 [{' ' * 700}]"

    job = Job(wide, agent(stalls_at=3000), timeout=MINUTE, has_agent=True).run(2 * HOUR)
    assert 3000 + MINUTE <= job.ended_at <= 3000 + 2 * MINUTE


def test_a_pattern_that_never_matches_and_an_agent_that_never_speaks_say_so():
    job = Job(says("step {}", every=5), timeout=MINUTE, pattern="Step", has_agent=True)
    assert job.run(30).blind_spots == set()
    assert job.run(200).blind_spots == set(BlindSpot)
    job.writers = (says("Step {}", every=5), agent())
    assert job.run(300).blind_spots == set()


def test_once_the_agents_have_exited_what_runs_next_is_not_judged_by_them():
    def exits(now):
        if now == 100:
            yield "stderr", f'\n{MARK}{{"event":"exited","rank":0,"joined":true}}\n'
        elif now < 100:
            yield from agent()(now)

    assert Job(exits, timeout=MINUTE, has_agent=True).run(600).ended_at is None


@pytest.mark.parametrize(
    ("text", "pattern", "value"),
    [
        ("step 1 step 2 step 3", r"step (\d+)", "3"),
        ("step 7 " + "x" * 100_000, r"^step (\d+)", "7"),
        # Each of its matches would search the whole line.
        ("a" * 1_000_000, "(a.*b|a)", "a"),
    ],
    ids=["several", "long", "quadratic"],
)
def test_a_pattern_gives_its_last_match_at_a_bounded_cost(text, pattern, value):
    assert step_in(RawLine(at(0), text), pattern).value == value


RECORD = MARK + '{"event":"heartbeat"}'


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        (["a", "", RECORD, "b"], ["a", "b"]),
        (["a", "", "", RECORD, "", "b", ""], ["a", "", "", "b", ""]),
        (["\r1/9\r2/9", RECORD, "\r3/9"], ["\r1/9\r2/9", "\r3/9"]),
        (["\r1/9\r2/9" + RECORD], ["\r1/9\r2/9"]),
        ([f"echo {MARK}is only a word"], [f"echo {MARK}is only a word"]),
    ],
)
def test_only_our_record_is_cut_out(written, shown):
    assert [text for _, text in without_records(enumerate(written))] == shown


def test_logs_shows_a_nested_bars_last_redraw_without_its_cursor_codes():
    assert last_redraw("\r1/2\x1b[A\r2/2\x1b[A\r\x1b[A") == "2/2"
    assert last_redraw("no bar \x1b[A\r") == "no bar \x1b[A"


def test_spaces_from_a_web_page_still_part_words():
    assert split_lines("KeyError:\u00a0'a\u2003b'".encode())[0].text == "KeyError: 'a b'"


def test_a_record_inside_a_traceback_leaves_it_whole():
    log = f"Traceback (most recent call last):\n\n{RECORD}\n  File x\nKeyError: 1{RECORD}\n"
    texts = [line.text for line in split_lines(log.encode())]
    assert texts == ["Traceback (most recent call last):", "  File x", "KeyError: 1"]
