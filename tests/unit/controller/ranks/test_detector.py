"""The detector on made-up logs, with a stall limit of 30 s and a clock of our own."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controller.api.logs import MARK, StallKind
from controller.logs.lines import RawLine
from controller.logs.ranks.reports import Report, reports_of
from tests.support.ranks import Logs

START = datetime(2026, 1, 1, tzinfo=UTC)
UNCOUNTED = {"joined": False, "counted": False}


class Job(Logs):
    """Each rank is a function from the time to what it says, which it does every 15 s."""

    def __init__(self, *ranks, **limits):
        super().__init__(*(f"worker-{i}" for i in range(len(ranks))))
        self.ranks, self.limits, self.time, self.chatter = list(ranks), limits, 0, 0
        self.clock = lambda: self.time
        self.restart_controller()

    def restart_controller(self):
        self.following, self._due = self.tracker(30, **self.limits), self.time

    def run(self, seconds):
        seen = []
        for _ in range(seconds):
            self.time += 1
            for number, rank in enumerate(self.ranks):
                if self.time % 15 == 1:
                    self._say(number, rank(self.time))
            if self.time >= self._due:
                self._due = self.time + self.reader.poll(START)
                seen.append(self.following.findings)
        return seen

    def _say(self, number, fields):
        # No two nodes agree on the time.
        at, lines = (
            START + timedelta(hours=number, seconds=self.time),
            self.lines[f"worker-{number}"],
        )
        if fields:
            common = {"rank": number, "world": len(self.ranks), "joined": True, "counted": True}
            lines.append((at, MARK + json.dumps({**common, "serial": self.time, **fields})))
        lines.extend([(at, "chatter")] * self.chatter)


def healthy(waiting=0.1, **fields):
    return lambda _: {"event": "heartbeat", "waiting": waiting, "where": "f (a.py:1)", **fields}


def stalled(where="load (a.py:9)", entered=5, **fields):
    def say(now):
        place = {"where": where, "stack": [where], "groups": {"0": entered}}
        times = {"stalled": now + 29, "still": now + 29, "again": 15}
        return {"event": "stalled", **place, **times, **fields}

    return say


def waits(**fields):
    collective = {"waits": True, "op": "all_reduce", "group": "0", "number": 6}
    return stalled("step (a.py:3)", 6, **{**collective, **fields})


def falls_silent(now):
    return healthy()(now) if now == 1 else None


def stalls(seen):
    return [each.stall for each in seen if each.stall]


def test_a_healthy_job_costs_one_read_per_poll_and_settles():
    job = Job(*[healthy()] * 8)
    seen = job.run(600)
    assert job.reads == len(seen) == 40
    assert (seen[0].is_settled, seen[5].is_settled, stalls(seen)) == (False, True, [])


def test_a_stall_keeps_its_message_and_times_out():
    seen = Job(waits(), waits(), stalled(), hang_timeout=300).run(400)
    assert {each.stall.message for each in seen} == {
        "worker-2 (rank 2) is in load (a.py:9) and has not entered all_reduce 6; "
        "2 ranks wait for it"
    }
    assert seen[-1].stall.rank == 2
    assert [each.stall.is_past_timeout for each in (seen[15], seen[-1])] == [False, True]


@pytest.mark.parametrize("suspect", [stalled(), stalled(still=1)], ids=["still", "busy"])
def test_a_stall_is_dated_from_the_last_collective(suspect):
    [first] = stalls(Job(waits(), suspect).run(1))
    assert first.since == START - timedelta(seconds=30)


def test_without_counters_a_stall_is_dated_from_when_the_ranks_fell_still():
    looped = stalled(stalled=3600, still=40, **UNCOUNTED)
    [first] = stalls(Job(looped, looped, stalled("g", still=50, **UNCOUNTED)).run(1))
    assert first.since == START - timedelta(seconds=40)


def test_a_busy_rank_keeps_its_first_line_and_is_never_past_the_timeout():
    def saving(now):
        return stalled(f"save (a.py:{now})", still=1)(now)

    found = set(stalls(Job(waits(), saving, hang_timeout=60).run(900)))
    assert [(each.message[:43], each.is_past_timeout) for each in found] == [
        ("worker-1 (rank 1) is busy in save (a.py:1) ", False)
    ]


@pytest.mark.parametrize(
    ("ranks", "kind"),
    [
        ((waits(), stalled(still=1)), StallKind.BUSY),
        ((stalled(still=1), stalled(still=1)), StallKind.BUSY),
        ((waits(), stalled()), StallKind.BEHIND),
        ((waits(), stalled(" busy in holds the GIL")), StallKind.BEHIND),
        ((*[stalled(**UNCOUNTED)] * 2, stalled("g", **UNCOUNTED)), StallKind.OUTLIER),
        ((waits(), falls_silent), StallKind.FROZEN),
        ((waits(), lambda _: None), StallKind.UNHEARD),
        ((waits(), waits()), StallKind.ALL_WAIT),
        ((stalled(), stalled()), StallKind.NONE_WAITS),
    ],
)
def test_a_stall_carries_its_kind(ranks, kind):
    assert stalls(Job(*ranks, report_after=60, hang_timeout=60).run(120))[-1].kind is kind


def test_a_rank_that_waits_in_another_group_is_not_blamed():
    first = waits(group="a", groups={"a": 6})
    middle = waits(group="b", groups={"a": 5, "b": 6})
    assert stalls(Job(first, middle, stalled(groups={"b": 5})).run(5))[0].replica == "worker-2"


def test_no_rank_stands_out_if_all_wait_in_one_collective():
    stall = stalls(Job(waits(), waits()).run(5))[0]
    assert (stall.message, stall.replica) == (
        "2 ranks wait in all_reduce 6; no rank stands out",
        "",
    )


def test_ranks_that_all_load_are_reported_only_late():
    job = Job(stalled(), stalled(), report_after=600)
    early = job.run(500)
    assert not stalls(early)
    assert early[-1].is_settled
    assert stalls(job.run(200))[0].message.endswith("no rank waits for another")


def test_one_moving_rank_means_that_there_is_no_stall():
    assert not stalls(Job(waits(), stalled(), healthy(), hang_timeout=60).run(300))


def test_a_silent_rank_is_the_suspect_and_times_out():
    found = stalls(Job(waits(), falls_silent, hang_timeout=120).run(200))
    assert {each.replica for each in found} == {"worker-1"}
    assert (found[0].is_past_timeout, found[-1].is_past_timeout) == (False, True)


@pytest.mark.parametrize(
    ("later", "words"),
    [(lambda _: None, "does not answer"), (stalled("g (a.py:2)", **UNCOUNTED), "is in g ")],
    ids=["frozen", "still"],
)
def test_without_counters_a_rank_is_busy_until_it_stops(later, words):
    job = Job(*[stalled(**UNCOUNTED)] * 2, healthy(**UNCOUNTED), hang_timeout=120)
    assert {(each.message, each.is_past_timeout) for each in stalls(job.run(600))} == {
        ("worker-2 (rank 2) is busy in f (a.py:1); 2 ranks wait in load (a.py:9)", False)
    }

    job.ranks[2] = later
    last = stalls(job.run(200))[-1]
    assert last.message.startswith(f"worker-2 (rank 2) {words}") and last.is_past_timeout


@pytest.mark.parametrize(
    ("ranks", "words"),
    [((stalled(still=1), falls_silent), "is busy in"), ((stalled(), lambda _: None), "is in")],
    ids=["saves beside a frozen one", "is still beside an unheard one"],
)
def test_a_rank_that_waits_for_nobody_is_only_reported(ranks, words):
    found = stalls(Job(*ranks, report_after=60, hang_timeout=60).run(300))
    assert {(each.message, each.is_past_timeout) for each in found} == {
        (f"worker-0 (rank 0) {words} load (a.py:9); no rank waits for another", False)
    }


@pytest.mark.parametrize(
    ("rank", "message"),
    [
        (waits(world=2), "1 rank waits in all_reduce 6, but worker-1 exited"),
        (stalled(world=2), "worker-0 (rank 0) is in load (a.py:9); no rank waits for another"),
    ],
)
def test_a_rank_that_outlives_the_other_replicas_times_out(rank, message):
    last = stalls(Job(rank, hang_timeout=60, ended=("worker-1",)).run(100))[-1]
    assert (last.message, last.is_past_timeout) == (message, True)


def test_a_rank_that_has_exited_is_named_to_those_that_wait():
    stall = stalls(Job(waits(), lambda _: {"event": "exited"}).run(5))[0]
    assert stall.message == "1 rank waits in all_reduce 6, but worker-1 (rank 1) exited"


def test_an_unreadable_log_is_not_a_silent_rank():
    job = Job(waits(), falls_silent, hang_timeout=60)
    job.run(2)
    job.unreadable.add("worker-1")
    found = stalls(job.run(600))
    assert {each.kind for each in found} == {StallKind.UNREADABLE}
    assert {(s.message, s.replica, s.is_past_timeout) for s in found} == {
        ("1 rank waits in all_reduce 6; the log of worker-1 cannot be read", "", False)
    }


def test_a_rank_whose_lines_may_have_been_missed_is_not_silent():
    job = Job(waits(), falls_silent, hang_timeout=60)
    job.run(2)
    job.chatter = 2500
    assert not stalls(job.run(150))


def test_an_old_line_alone_never_times_a_job_out():
    job = Job(waits(), stalled(), hang_timeout=60)
    job.run(100)
    job.restart_controller()
    first, *_, last = stalls(job.run(40))
    assert (first.is_past_timeout, last.is_past_timeout) == (False, True)


def since(began, rank):
    """It trains at a step a second until `began`, and says that it has stalled 10 s later."""

    def say(now):
        if now < began + 10:
            return healthy()(now)
        return {**rank(now), "stalled": now - began, "still": now - began, "pace": 1}

    return say


def test_a_rank_that_breaks_its_pace_is_named_before_the_stall_limit():
    job = Job(since(51, waits()), since(51, stalled()))
    assert not stalls(job.run(60))
    assert stalls(job.run(15))[0].replica == "worker-1"


def test_a_suspect_that_begins_to_work_is_no_longer_called_idle():
    job = Job(waits(), stalled())
    assert stalls(job.run(20))[-1].kind is StallKind.BEHIND
    job.ranks[1] = stalled(still=0)
    assert stalls(job.run(30))[-1].kind is StallKind.BUSY


def test_a_short_checkpoint_is_not_reported():
    def saving(now):
        return {**since(51, stalled())(now), "still": 0}

    assert not stalls(Job(since(51, waits()), saving).run(80))


def test_an_evaluation_in_every_rank_is_not_reported_at_the_timeout():
    ranks = [stalled(still=0)] * 2
    assert not stalls(Job(*ranks, report_after=600, hang_timeout=60).run(500))


def test_ranks_without_numbers_are_told_apart_by_who_waits():
    waiter = stalled("step (a.py:3)", groups={}, waits=True, op="recv")
    [stall, *_] = stalls(Job(waiter, waiter, stalled(groups={})).run(5))
    assert stall.message == "worker-2 (rank 2) is in load (a.py:9); 2 ranks wait for it in recv"


def test_a_gpu_that_has_not_started_the_collective_is_named():
    waiter = stalled("step (a.py:3)", groups={}, waits=True)
    [stall, *_] = stalls(Job(waiter, stalled("step (a.py:3)", groups={}, gpu_behind=True)).run(5))
    assert stall.replica == "worker-1"
    assert "its GPU has not started the collective" in stall.message


def test_spinning_threads_do_not_clear_a_majority_that_stands_on_one_line():
    spins = stalled("step (a.py:3)", counted=False, still=0, stood=40)
    last = stalls(Job(spins, spins, stalled(counted=False), hang_timeout=60).run(120))[-1]
    assert (last.replica, last.is_past_timeout) == ("worker-2", True)
    assert last.message.endswith("because PyTorch counts no collectives here")


IN_RENDEZVOUS = stalled("_rendezvous (api.py:1)", launches=True, waits=True, **UNCOUNTED)
JOINS = stalled("<module> (a.py:2)", waits=True, op="init_process_group", **UNCOUNTED)


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (IN_RENDEZVOUS, "worker-0, worker-1 wait in torchrun's rendezvous"),
        (JOINS, "worker-0 waits in torchrun's rendezvous, while worker-1 (rank 1) is in init_"),
    ],
)
def test_a_job_that_is_stuck_in_a_rendezvous_times_out(other, words):
    last = stalls(Job(IN_RENDEZVOUS, other, hang_timeout=60).run(100))[-1]
    assert (last.message[: len(words)], last.is_past_timeout) == (words, True)


@pytest.mark.parametrize("other", [lambda _: None, healthy(**UNCOUNTED)], ids=["silent", "busy"])
def test_a_rendezvous_with_a_pod_that_may_be_starting_never_times_out_and_says_so(other):
    found = stalls(Job(IN_RENDEZVOUS, other, hang_timeout=60).run(300))
    assert {(each.replica, each.is_past_timeout, each.may_time_out) for each in found} == {
        ("worker-1", False, False)
    }


def test_a_rank_that_is_slow_to_start_is_reported_only_after_minutes():
    job = Job(JOINS, healthy(**UNCOUNTED), hang_timeout=60)
    assert not stalls(job.run(240))
    assert stalls(job.run(100))[-1].kind is StallKind.BUSY


@pytest.mark.parametrize("waiter", [IN_RENDEZVOUS, JOINS], ids=["torchrun", "python"])
@pytest.mark.parametrize("earlier", [{}, UNCOUNTED], ids=["a first stage", "pip"])
def test_a_pod_whose_earlier_python_has_exited_may_still_be_on_its_way(waiter, earlier):
    def exits(now):
        return {"event": "exited", **earlier} if now == 1 else None

    found = stalls(Job(waiter, exits, hang_timeout=60).run(600))
    assert {(each.is_past_timeout, each.may_time_out) for each in found} == {(False, False)}


@pytest.mark.parametrize("last", [0, 1])
def test_an_idle_process_in_the_background_does_not_stand_for_a_working_rank(last):
    processes = healthy(pid=7, **UNCOUNTED), stalled(pid=8, **UNCOUNTED)
    job = Job(lambda now: processes[(now // 15 + last) % 2](now), hang_timeout=60)
    job.run(31)
    assert not stalls(job.run(600))


def test_a_rank_that_polls_is_not_blamed_while_another_works_without_counters():
    waiter = stalled(waits=True, op="barrier", counted=False)
    job = Job(healthy(counted=False), stalled(counted=False), waiter, hang_timeout=60)
    assert {(each.replica, each.kind) for each in stalls(job.run(300))} == {
        ("worker-0", StallKind.BUSY)
    }


@pytest.mark.parametrize(
    "ranks", [(waits(), waits(still=0)), (waits(), stalled(), stalled(still=0))]
)
def test_a_stall_that_a_busy_rank_keeps_from_timing_out_says_so(ranks):
    found = stalls(Job(*ranks, hang_timeout=60).run(300))
    assert {(each.is_past_timeout, each.may_time_out) for each in found} == {(False, False)}


def test_a_spare_node_of_an_elastic_job_may_wait_for_ever():
    assert not stalls(Job(IN_RENDEZVOUS, healthy(), hang_timeout=60).run(300))


def test_a_slow_rank_is_named_after_three_windows_and_until_it_recovers():
    job = Job(healthy(0.5), healthy(0.5), healthy(0.05))
    assert not any(each.slow for each in job.run(30))
    assert job.run(60)[-1].slow.replica == "worker-2"
    job.ranks = [healthy()] * 3
    assert job.run(120)[-1].slow is None


def test_ranks_that_all_wait_much_have_no_straggler_and_cost_few_reads():
    job = Job(*[healthy(0.8)] * 10)
    seen = job.run(3600)
    assert not any(each.slow for each in seen)
    assert job.reads < 2 * len(seen)


def test_a_relayed_line_belongs_to_the_pod_of_its_host():
    job = Job(waits(host="job-worker-1.job"), stalled(host="job-worker-0"))
    assert stalls(job.run(5))[0].message.startswith("worker-0 (rank 1) ")


def test_text_is_masked_printable_and_bounded():
    where = "\x1b[2J\u202e password=hunter22 " + "x" * 60
    ranks = [stalled(where, stack=[f"{where}{i}"] * 30) for i in range(30)]
    stall = stalls(Job(waits(), *ranks).run(5))[0]
    assert "is in ? password=*** " in stall.message
    assert "hunter22" not in stall.stacks
    assert 15_000 < len(stall.stacks.encode()) <= 16 * 1024


def test_prefixes_are_skipped_and_broken_lines_dropped():
    good = MARK + '{"event":"moving","rank":3}'
    lines = [f"[1,3]<stderr>:{good}\r", good[:-4], good.replace("3", "-3"), MARK + '{"a":' * 700]
    assert reports_of(RawLine(START, text) for text in lines) == [Report("moving", rank=3)]


VALUES = st.one_of(st.none(), st.booleans(), st.integers(0, 3), st.floats(), st.just("\x1b"))
CHANGES = st.dictionaries(st.sampled_from(Report.__struct_fields__), VALUES, max_size=3)


@settings(deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from([healthy(), stalled(), waits()]), CHANGES), min_size=1, max_size=3
    )
)
def test_no_line_makes_it_raise(ranks):
    changed = (lambda now, r=rank, c=change: {**r(now), **c} for rank, change in ranks)
    for stall in stalls(Job(*changed, hang_timeout=30).run(100)):
        assert stall.message.isprintable()
