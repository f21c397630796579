"""Stock scripts in which one rank hangs at a random step. HANG_SEED chooses other hangs."""

import os
import random
from functools import partial

from tests.support.examples import TIMEOUT
from tests.support.side_by_side import Scenario, runs
from tests.support.stock_scripts import (
    Schedule,
    blames,
    documents,
    hung_at,
    lightning,
    starts,
    trainer,
)

SEED = os.environ.get("HANG_SEED", "0")
REPLICAS = ("master-0", "worker-0")
NAMED_WITHIN_SECONDS = 30
SCHEDULE = Schedule(rounds=6, steps=5, evaluation_batches=1)
# Each attempt pays for its imports, so few jobs are cheaper than many. But the back-off doubles
# with each restart of a job, and only its last five causes are kept.
HANGS_PER_JOB = 5


def hung(name, script, *, has_pattern=False):
    chance = random.Random(f"{SEED} {name}")
    steps = sorted(chance.sample(range(1, SCHEDULE.rounds * SCHEDULE.steps), HANGS_PER_JOB))
    hangs = [(chance.randrange(len(REPLICAS)), step) for step in steps]
    settings = {"progress_pattern": script.pattern} if has_pattern else {}

    def play(run):
        run.follow_to_end(TIMEOUT + 90 * len(hangs), restarts=len(hangs))
        return script, hangs

    job = partial(documents, script.file_name, text=script.text, hangs=hangs, **settings)
    return Scenario(name, partial(job, hang_timeout="20s"), play)


# Ten hangs for each framework.
JOBS = (
    hung("trainer", trainer(SCHEDULE)),
    hung("lightning", lightning(SCHEDULE)),
    hung("trainer-pattern", trainer(SCHEDULE), has_pattern=True),
    hung("lightning-tqdm-pattern", lightning(SCHEDULE, tqdm=True), has_pattern=True),
)


def assert_is_named_in_time(run, script, rank, step):
    began = hung_at(run.folder, step)
    in_time = [text for at, text in run.stalls if began <= at <= began + NAMED_WITHIN_SECONDS]
    is_named = any(blames(text, REPLICAS[rank], rank, script.text) for text in in_time)
    when = f"{began - run.versions[0][0]:.0f} s"
    assert is_named, f"seed {SEED}: rank {rank} hung at step {step}, after {when}: {in_time}"


@runs(*JOBS)
def test_each_hang_is_named_in_time(run):
    script, hangs = run.result
    print(f"seed {SEED}: the ranks and steps are {hangs}")
    for rank, step in hangs:
        assert_is_named_in_time(run, script, rank, step)


@runs(*JOBS)
def test_each_hang_restarts_the_job_from_its_last_checkpoint(run):
    script, hangs = run.result
    print(f"seed {SEED}: the ranks and steps are {hangs}")
    assert (run.state, run.restart_count) == ("Succeeded", len(hangs))
    for (rank, _), cause in zip(hangs, run.restart_causes, strict=True):
        assert "a hang" in cause
        assert blames(cause, REPLICAS[rank], rank, script.text), cause
    assert starts(run.folder) == [0, *(step - step % SCHEDULE.steps for _, step in hangs)]


PATIENT = trainer(Schedule(rounds=1, steps=30, evaluation_batches=1))


@runs(
    Scenario(
        "trainer-long-timeout",
        partial(documents, PATIENT.file_name, text=PATIENT.text, hangs=[(1, 20)]),
        lambda run: run.follow(
            lambda: any(blames(text, "worker-0", 1, PATIENT.text) for _, text in run.stalls),
            TIMEOUT,
        ),
    )
)
def test_the_jobs_own_pace_decides_when_a_hang_is_named_and_not_its_timeout(run):
    assert run.job["metadata"]["annotations"]["trainwarden.io/hang-timeout"] == "5m"
    assert_is_named_in_time(run, PATIENT, 1, 20)
    assert run.restart_count == 0
