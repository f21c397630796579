"""What a job's steps show about its running time, on explicit times."""

from dataclasses import replace as evolve

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from pytest import approx

from controller.api.history import GpuTime, History, Ledger, Period, RunState, Settled
from controller.api.progress import Checkpoint, OmittedStretches, Progress, Stretch
from controller.api.state_codec import encode_state, read_state
from controller.lifecycle.goodput import Timeline
from controller.lifecycle.history import as_of
from controller.reconcile.keys import JobKey
from controller.reconcile.usage import UsageCollector
from controller.views.usage import Goodput, goodput_of, gpu_hours_of, usage_of
from tests.support.jobs import pytorch, recovering, role, with_gpus
from tests.support.observations import (
    UID,
    at,
    condition,
    container,
    parsed,
    plan_for,
    pod,
    running,
    stamp,
    status_of,
    stored,
)
from trainwarden.jobs.goodput import time_in_words
from trainwarden.usage import lines_of

GPUS = 2


def stretch(first, last, began, ended, *, saving=0, resumed=None, **known):
    """`resumed` is how long the checkpoint that it began from took to write."""
    checkpoint = None if resumed is None else Checkpoint(first, seconds=resumed)
    return Stretch(1, first, last, at(began), at(ended), saving, checkpoint, **known)


def history_of(*periods, gpus=GPUS):
    """Each period is its start, its state, and perhaps its reason and its number of GPUs."""
    made, useful, lost = [], 0, {}
    for (begin, state, *more), (end, *_) in zip(periods, (*periods[1:], periods[-1]), strict=True):
        made.append(Period(at(begin), RunState(state), *more[:1], useful_before=useful))
        seconds = (end - begin) * (more[1] if more[1:] else gpus) * (state != "Suspended")
        if state == "Running":
            useful += seconds
        elif seconds:
            lost[made[-1].idle_cause] = lost.get(made[-1].idle_cause, 0) + seconds
    return History(tuple(made), gpu_time=GpuTime(made[-1].at, 0, useful, lost))


def job_with(history, *stretches, checkpoint=None, ending="Succeeded", command="train", **settings):
    master = role(command=command, container=with_gpus(GPUS) if history.gpu_time.total else None)
    document = recovering(pytorch(roles={"Master": master}), **settings)
    progress = Progress(stretches, checkpoint=checkpoint)
    status = status_of(ending, reason="Cancelled")
    return parsed(document, status=status, ran=True, history=history, progress=progress)


def parts(split):
    found = {"kept": split.kept, "finishing": split.finishing, "?": split.unverified, **split.lost}
    return approx({name: amount for name, amount in found.items() if amount > 1e-6})


def interrupted(state="Restarting", reason="Exit", **options):
    periods = (0, "Starting"), (10, "Running"), (1040, state, reason), (1060, "Running")
    return history_of(*periods, (1700, "Ended"), **options)


FIRST = stretch(0, 1000, 30, 1030)
IDLE = {"Starting": 10, "Exit": 20}
# The steps of a job that crashed once, and where its 1,700 seconds went.
CASES = {
    "no steps are known": ((), {"?": 1670}),
    "it resumed from a checkpoint": (
        (FIRST, stretch(600, 1200, 1090, 1690, resumed=5)),
        {"kept": 1200, "finishing": 10, "Loading": 50, "RepeatedSteps": 410},
    ),
    "it began again": (
        (FIRST, stretch(0, 600, 1090, 1690)),
        {"kept": 600, "finishing": 10, "Loading": 50, "RepeatedSteps": 1010},
    ),
    "it saved at its last step": (
        (FIRST, stretch(1000, 1600, 1090, 1690, resumed=8)),
        {"kept": 1600, "finishing": 10, "Loading": 50, "Saving": 8, "RepeatedSteps": 2},
    ),
    "saves among the repeated steps are lost once": (
        (stretch(0, 1000, 30, 1030, saving=100), stretch(500, 1100, 1090, 1690, resumed=5)),
        {"kept": 1050, "finishing": 10, "Loading": 50, "Saving": 100, "RepeatedSteps": 460},
    ),
    "the log has lost its start, so neither its loading nor its repeats are known": (
        (FIRST, stretch(1000, 1200, 1060, 1690, is_start_known=False)),
        {"Loading": 20, "finishing": 10, "?": 1640},
    ),
    "steps without a known start are taken to be as short as they can be": (
        (stretch(500, 1000, 30, 1030, is_start_known=False), stretch(600, 1200, 1090, 1690)),
        {"kept": 600, "finishing": 10, "Loading": 30, "?": 620, "RepeatedSteps": 410},
    ),
    "a count that begins at 0 in every process shows no repeat": (
        (FIRST, stretch(0, 600, 1090, 1690, may_count_afresh=True)),
        {"kept": 600, "finishing": 10, "Loading": 50, "?": 1010},
    ),
    "it got further than was seen": (
        (stretch(0, 500, 30, 530), stretch(900, 1500, 1090, 1690, resumed=5)),
        {"kept": 1100, "finishing": 10, "Loading": 50, "?": 510},
    ),
    "the first attempt's log was lost": (
        (stretch(900, 1500, 1090, 1690, resumed=5),),
        {"kept": 600, "finishing": 10, "Loading": 30, "?": 1030},
    ),
    "the last attempt's log was lost": ((FIRST,), {"Loading": 20, "?": 1650}),
    "a second model in one process is no repeat": (
        (stretch(0, 100, 1090, 1190), stretch(0, 100, 1590, 1690)),
        {"kept": 100, "finishing": 10, "Loading": 30, "?": 1530},
    ),
    "steps during the restart are already lost": (
        (FIRST, stretch(1000, 1640, 1050, 1690)),
        {"kept": 1630, "finishing": 10, "Loading": 20, "RepeatedSteps": 10},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_running_time_is_divided_by_what_the_steps_show(case):
    stretches, expected = CASES[case]

    timeline = Timeline(interrupted(), Progress(stretches), at(9000), succeeded=True)

    assert parts(timeline.of_wall()) == IDLE | expected
    assert parts(timeline.of_gpus()) == {k: GPUS * v for k, v in (IDLE | expected).items()}


def test_a_later_attempt_can_discard_what_an_earlier_one_resumed_from():
    periods = [(0, "Starting"), (1, "Running"), (101, "Restarting"), (102, "Running")]
    history = history_of(*periods, (202, "Restarting"), (203, "Running"), (303, "Ended"))
    steps = stretch(0, 100, 1, 101), stretch(100, 200, 102, 202), stretch(50, 150, 203, 303)

    split = Timeline(history, Progress(steps), at(303)).of_wall()

    assert (split.kept, split.lost["RepeatedSteps"]) == (150, 150)


def test_the_time_of_stretches_that_were_dropped_is_not_taken_for_loading():
    history = history_of((0, "Starting"), (10, "Running"), (1000, "Ended"))
    progress = Progress((stretch(0, 100, 900, 1000),), omitted=OmittedStretches(3, at(890)))

    assert parts(Timeline(history, progress, at(1000)).of_wall()) == {
        "Starting": 10,
        "kept": 100,
        "?": 890,
    }


def test_each_attempt_counts_with_its_own_gpus_and_a_suspension_is_off_the_clock():
    periods = (0, "Starting"), (1, "Running", "", 8), (101, "Suspended"), (5000, "Running", "", 1)
    steps = Progress((stretch(0, 100, 1, 101), stretch(50, 150, 5000, 5100)))

    timeline = Timeline(history_of(*periods, (5100, "Ended")), steps, at(9000))

    assert parts(timeline.of_gpus()) == {"Starting": 2, "kept": 500, "RepeatedSteps": 400}
    assert timeline.of_wall().total == 201


def test_the_sums_outlast_the_periods_and_the_steps_of_a_crash_loop():
    """Each run of 100 s loads for 10 s and takes 90 steps, of which the next run repeats 30."""
    document = pytorch(roles={"Master": role(container=with_gpus(GPUS))})
    document["metadata"]["creationTimestamp"] = stamp(0)
    bound = {"conditions": [condition("PodScheduled", when=-1)]}
    job = stored(document, plan_for(document, pod("j-master-0", **bound)))
    usage, key = UsageCollector(), JobKey("PyTorchJob", "ns", "j")

    def write(state):
        usage.count_steps(key, job.state.lifetime, state.lifetime)
        return evolve(job, state=read_state(encode_state(state), UID))

    def with_steps(new):
        old = job.state.lifetime.progress.stretches
        return write(job.state.with_lifetime(progress=Progress((*old, new)[-20:])))

    for run in range(50):
        step, began = 60 * run, 100 * run + 10
        job = with_steps(stretch(step, step + 90, began, began + 90, resumed=0))
        again = container(running(), last={"terminated": {"exitCode": 1}}, restarts=run + 1)
        crashed = pod("j-master-0", "Running", again, spec={"restartPolicy": "OnFailure"}, **bound)
        job = write(plan_for(job, crashed, now=100 * run + 100).state)

    history, progress = job.state.lifetime.history, job.state.lifetime.progress
    timeline = Timeline(history, progress, at(5000))
    expected = {"kept": 49 * 60 + 90, "Loading": 500, "RepeatedSteps": 49 * 30}
    assert history.omitted > 60
    assert parts(timeline.of_wall()) == expected
    assert parts(timeline.of_gpus()) == {name: GPUS * each for name, each in expected.items()}
    assert lost_in_metrics(usage) == approx({"Loading": 1000, "RepeatedSteps": 2 * 49 * 30})

    from_scratch = Progress((*progress.stretches, stretch(0, 10, 5001, 5011)))
    assert Timeline(history, from_scratch, at(5011)).of_wall().kept == approx(10)


def samples(usage, name):
    list(usage.collect())  # A series is 0 in its first scrape.
    return [each for metric in usage.collect() for each in metric.samples if each.name == name]


def lost_in_metrics(usage):
    found = samples(usage, "trainwarden_gpu_lost_seconds_total")
    return {each.labels["cause"]: each.value for each in found}


def test_counters_rise_by_what_a_write_reveals_and_a_new_controller_repeats_nothing():
    usage, key = UsageCollector(), JobKey("PyTorchJob", "ns", "j")
    whole = job_with(interrupted(), *CASES["it began again"][0]).state.lifetime
    periods = (0, "Starting"), (10, "Running"), (1040, "Restarting", "Exit")
    earlier = replace(whole, progress=Progress((FIRST,)), history=history_of(*periods))

    usage.count_steps(key, earlier, whole)
    usage.count_steps(key, whole, replace(whole, restart_count=1))
    usage.job_failed(key, "Exit", whole.history, whole.progress)

    assert lost_in_metrics(usage) == approx({"Loading": 60, "RepeatedSteps": 2020})
    for name, value in (("kept", 1200), ("failed", 1220)):
        [sample] = samples(usage, f"trainwarden_gpu_{name}_seconds_total")
        assert sample.value == approx(value)
    usage.count_steps(key, whole, earlier)
    assert lost_in_metrics(usage)["RepeatedSteps"] == approx(2020)


def test_usage_says_how_much_of_a_sum_is_an_upper_bound():
    known = job_with(interrupted(), *CASES["it resumed from a checkpoint"][0])
    unknown = job_with(interrupted(), ending="Failed")

    def found(*jobs):
        usage = usage_of([(job, []) for job in jobs], at(2000))
        return usage, " ".join(lines_of(usage, at(2000), everywhere=False, wide=False))

    usage, text = found(known)
    assert not usage.gpu_hours.is_upper_bound and "1 job, 71% of them useful." in text
    assert "What would help" in text and "j: Saving every 100 steps would have kept" in text
    usage, text = found(unknown)
    assert usage.gpu_hours.is_upper_bound and "at most 98% of them useful" in text
    assert "No steps are known" in text
    usage, text = found(known, unknown)
    assert usage.gpu_hours.unverified == usage.in_failed_jobs["Cancelled"] == approx(3340 / 3600)
    assert "Of the 1.60 useful GPU-hours, 0.928 are an upper bound" in text


def test_a_job_without_gpus_has_its_share_of_wall_time():
    job = job_with(interrupted(gpus=0), *CASES["it resumed from a checkpoint"][0])
    history = as_of(job, (), at(9000))

    goodput = goodput_of(job, history, at(9000))

    assert gpu_hours_of(job, history, at(9000)) is None
    assert (goodput.seconds, goodput.share) == (1700, approx(1200 / 1700, abs=1e-4))
    # 400 steps of a second each, less 16 saves of 5 s.
    assert goodput.advice == ("Saving every 100 steps would have kept about 5m20s.",)
    assert next(time_in_words(None, goodput)) == (
        "28m20s, 71% of it in steps that were kept; lost: 24% RepeatedSteps, 3% Loading, 1% Exit"
    )


@pytest.mark.parametrize(("least", "words"), [(0.1, "at least 10%"), (0.001, "at most 30%")])
def test_an_uncertain_share_is_told_by_the_bound_that_says_something(least, words):
    goodput = Goodput(100, 100 * least, 0, 30 - 100 * least, {}, least, 0.3)

    assert next(time_in_words(None, goodput)) == f"1m40s, {words} of it in steps that were kept"


RESUMED = FIRST, stretch(600, 1200, 1090, 1690, resumed=5)
SWITCH = "`trainwarden.io/recovery: auto` would have saved before 1 stop and kept about 0.219 GPU"


def advice_for(job):
    return " ".join(gpu_hours_of(job, as_of(job, (), at(2000)), at(2000)).advice)


@pytest.mark.parametrize(
    ("stop", "options", "helps"),
    [
        (("Suspended", ""), {}, True),
        (("Queued", "Preempted"), {}, True),
        (("Restarting", "Drained"), {}, True),
        (("Restarting", "Requested"), {}, True),
        (("Restarting", "Exit"), {}, False),
        (("Restarting", "NodeLost"), {}, False),
        (("Suspended", ""), {"recovery": "auto"}, False),
        (("Suspended", ""), {"agent": "false"}, False),
        (("Suspended", ""), {"command": None}, False),
    ],
)
def test_the_switch_is_advised_only_where_it_would_have_saved(stop, options, helps):
    assert (SWITCH in advice_for(job_with(interrupted(*stop), *RESUMED, **options))) == helps


def test_a_restart_of_unknown_cause_is_not_put_down_to_a_later_suspension():
    periods = (0, "Running"), (1040, "Restarting", "Restart"), (1060, "Running")
    history = history_of(*periods, (1700, "Suspended"), (1800, "Ended"))

    assert "recovery" not in advice_for(job_with(history, *RESUMED))


def test_advice_counts_the_cost_of_saving():
    slow = FIRST, stretch(600, 1200, 1090, 1690, resumed=300)
    assert advice_for(job_with(interrupted("Restarting", "Drained"), *slow)) == ""

    from_scratch = advice_for(job_with(interrupted(), *CASES["it began again"][0]))
    assert "and resuming from there," in from_scratch and "less the time of" in from_scratch

    unbroken = history_of((0, "Running"), (1000, "Ended"))
    job = job_with(
        unbroken, stretch(0, 9, 0, 1000, saving=360), checkpoint=Checkpoint(9, seconds=9)
    )
    assert advice_for(job).endswith("half as often would have kept about 0.100 GPU-hours.")


TIMES = st.integers(-50, 300).map(at) | st.sampled_from([at(-6e10), at(2e11)])
AMOUNTS = st.floats(0, 1000) | st.just(1e15)
STEPS = st.integers(0, 20) | st.just(10**12)
SECONDS = st.floats(0, 200) | st.just(1e9)
LOSSES = st.dictionaries(st.sampled_from(["Exit", "Saving", "Starting"]), AMOUNTS)
LEDGERS = st.builds(Ledger, AMOUNTS, STEPS, STEPS, AMOUNTS, LOSSES)
PERIODS = st.builds(
    Period,
    TIMES,
    st.sampled_from([*RunState, RunState.RUNNING]),
    st.sampled_from(["", "NoProgress", "Drained"]),
    useful_before=st.none() | AMOUNTS,
)
HISTORIES = st.builds(
    History,
    st.lists(PERIODS, min_size=1, max_size=7).map(tuple),
    st.integers(0, 1),
    st.builds(GpuTime, TIMES, st.integers(0, 4), AMOUNTS, LOSSES, AMOUNTS),
    settled=st.none() | st.builds(Settled, TIMES, LEDGERS, LEDGERS),
)
CHECKPOINTS = st.none() | st.builds(Checkpoint, STEPS, seconds=SECONDS)
STRETCHES = st.builds(
    Stretch, STEPS, STEPS, STEPS, TIMES, TIMES, SECONDS, CHECKPOINTS, st.booleans(), st.booleans()
)


@settings(max_examples=200, deadline=None)
@given(HISTORIES, st.lists(STRETCHES, max_size=4), st.booleans())
def test_the_parts_add_up_and_none_is_negative_whatever_is_stored(history, stretches, succeeded):
    timeline = Timeline(history, Progress(tuple(stretches)), at(300), succeeded=succeeded)
    without_steps = Timeline(history, Progress(), at(300), succeeded=succeeded)
    gpus, wall = timeline.of_gpus(), timeline.of_wall()

    for split in (gpus, wall):
        assert min(split.kept, split.finishing, split.unverified, *split.lost.values()) >= 0
    assert gpus.total == approx(history.gpu_time.total, rel=1e-9, abs=1e-3)
    assert wall.total == approx(without_steps.of_wall().total, rel=1e-9, abs=1e-3)
    assert all(gpus.lost[cause] >= each for cause, each in history.gpu_time.losses.items())

    job = job_with(history, *stretches, ending="Succeeded" if succeeded else "Running")
    history = as_of(job, (), at(300))
    if hours := gpu_hours_of(job, history, at(300)):
        assert hours.useful + sum(hours.lost.values()) == approx(hours.total, rel=1e-9, abs=1e-4)
    if goodput := goodput_of(job, history, at(300)):
        assert 0 <= goodput.share <= goodput.share_at_most <= 1
