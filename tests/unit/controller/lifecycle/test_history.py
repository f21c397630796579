"""What a job's history makes of its passes, on explicit times."""

from dataclasses import replace as evolve

from controller.api.history import MAX_PERIODS
from controller.api.logs import Activity, LastOutput, Silence
from controller.lifecycle.history import as_of
from tests.support.jobs import pytorch, recovering, role, with_gpus
from tests.support.observations import (
    at,
    condition,
    container,
    ended,
    parsed,
    plan_for,
    pod,
    running,
    stamp,
    status_of,
    stored,
    waiting,
)

BOUND = {"conditions": [condition("PodScheduled", when=-100)]}


def new_job(**settings):
    document = recovering(pytorch(roles={"Master": role(container=with_gpus(2))}), **settings)
    document["metadata"]["creationTimestamp"] = stamp(-100)
    return document


def up():
    return pod("j-master-0", **BOUND)


def silent(job, seconds, now, **options):
    """The plan once the pod has been found silent for that long."""
    run = plan_for(job, up(), now=now, logs={}).progress_watch.run
    silence = Silence(run, (LastOutput("master-0", "step 7", seconds),), at(now), **options)
    return plan_for(job, up(), now=now, logs={}, activity=Activity(silence))


def states(history):
    return [each.state.value for each in history.periods]


def test_nothing_is_written_while_pods_come_up_or_run():
    job = parsed(new_job())
    pending = pod("j-master-0", "Pending", container(waiting("ContainerCreating")), created=-1)
    assert plan_for(job, pending).state == job.state

    job = stored(job, plan_for(job, up()))

    assert states(job.state.lifetime.history) == ["Starting", "Running"]
    assert plan_for(job, up(), now=3600).state == job.state
    time = as_of(job, [up()], at(3600)).gpu_time
    assert (time.useful, time.lost, time.held) == (7200, {"Starting": 200}, 2)


def test_a_hang_is_lost_from_the_last_output_on():
    job = stored(new_job(hang_timeout="5m"), plan_for(new_job(hang_timeout="5m"), up()))

    history = silent(job, 300, 1000, is_past_timeout=True).state.lifetime.history

    assert states(history)[2:] == ["Stalled", "Restarting"]
    assert (history.gpu_time.useful, history.gpu_time.lost["NoProgress"]) == (1400, 600)


def test_a_silence_that_the_job_comes_back_from_was_no_loss():
    job = stored(new_job(), plan_for(new_job(), up()))
    job = stored(job, silent(job, 600, 1000))
    assert as_of(job, [up()], at(1100)).gpu_time.losses["NoProgress"] == 1400

    history = plan_for(job, up(), now=1200, logs={}, activity=Activity()).state.lifetime.history

    assert states(history)[2:] == ["Stalled", "Running"]
    assert (history.gpu_time.useful, list(history.gpu_time.losses)) == (2400, ["Starting"])


def test_an_ending_whose_status_was_lost_is_counted_once():
    job = stored(new_job(), plan_for(new_job(), up()))
    done = ended("j-master-0", 0, when=50, **BOUND)
    first = plan_for(job, done, now=50)

    again = plan_for(evolve(job, state=first.state), done, now=55)

    assert states(again.state.lifetime.history) == ["Starting", "Running", "Ended"]
    assert (
        again.state.lifetime.history.gpu_time.useful
        == first.state.lifetime.history.gpu_time.useful
        == 100
    )
    job = stored(job, again)
    assert plan_for(job, done, now=9000).state == job.state


def test_a_crash_loop_keeps_the_history_bounded_and_the_sums_whole():
    job = stored(new_job(), plan_for(new_job(), up()))
    for number in range(1, 101):
        again = container(running(), last={"terminated": {"exitCode": 1}}, restarts=number)
        crashed = pod("j-master-0", "Running", again, spec={"restartPolicy": "OnFailure"}, **BOUND)
        job = stored(job, plan_for(job, crashed, now=10 * number))

    history = job.state.lifetime.history
    assert (len(history.periods), history.omitted) == (MAX_PERIODS, 202 - MAX_PERIODS)
    assert history.gpu_time.total == 2200
    assert [(each.cause, each.count) for each in history.node_failures] == [("Exit", 100)]


def test_a_job_of_an_earlier_release_needs_no_write_and_counts_from_its_status():
    status = status_of("Running", replicaStatuses={"Master": {"active": 1}})
    status["conditions"][-1]["lastTransitionTime"] = stamp(-60)
    job = parsed(new_job(), status=status, ran=True, live={"Master": "0"})

    plan = plan_for(job, up())

    assert plan.state == job.state
    assert plan.history.gpu_time.total == plan.history.gpu_time.useful == 120
