"""Stock scripts run for ten times their hang timeout, and nothing takes them for hung."""

from functools import partial

from controller.api.logs import MARK
from tests.support.examples import TIMEOUT
from tests.support.side_by_side import Scenario, runs
from tests.support.stock_scripts import Schedule, documents, lightning, starts, trainer

HANG_TIMEOUT = 20
# Each evaluation outlasts the timeout by half.
SCHEDULE = Schedule(rounds=2, steps=70, evaluation_batches=30)
SCRIPTS = {
    "trainer": trainer(SCHEDULE),
    "lightning": lightning(SCHEDULE),
    "lightning-tqdm": lightning(SCHEDULE, tqdm=True),
}


def healthy(name, script, **settings):
    def play(run):
        run.follow_to_end(10 * HANG_TIMEOUT + TIMEOUT)
        return script

    settings["hang_timeout"] = f"{HANG_TIMEOUT}s"
    return Scenario(name, partial(documents, script.file_name, text=script.text, **settings), play)


WITH_AGENT = [
    *(healthy(name, each) for name, each in SCRIPTS.items()),
    *(healthy(f"{name}-pattern", s, progress_pattern=s.pattern) for name, s in SCRIPTS.items()),
]
WITHOUT_AGENT = healthy("trainer-no-agent", SCRIPTS["trainer"], agent="false")


@runs(*WITH_AGENT, WITHOUT_AGENT)
def test_it_succeeds_in_its_first_attempt(run):
    assert (run.state, run.restart_count) == ("Succeeded", 0)
    assert starts(run.folder) == [0]
    assert run.time_of("Succeeded") - run.time_of("Running") >= 10 * HANG_TIMEOUT
    assert list(run.folder.glob("checkpoints/*"))


@runs(*WITH_AGENT, WITHOUT_AGENT)
def test_it_is_never_reported_as_stalled_once_it_trains(run):
    # Before that, a rank may rightly be reported as busy with its imports while the other waits.
    began = (run.folder / "starts").stat().st_mtime
    assert not [message for at, message in run.stalls if at > began]


@runs(*WITH_AGENT)
def test_the_timeout_brings_the_agent_and_logs_shows_the_bar_without_its_records(run):
    assert [MARK in log for log in run.logs.values()] == [True, True]
    assert run.result.full_bar in run.shown
    assert MARK not in run.shown
    assert '"event":' not in run.shown


@runs(WITHOUT_AGENT)
def test_a_job_can_do_without_the_agent(run):
    assert [MARK in log for log in run.logs.values()] == [False, False]
    assert run.result.full_bar in run.shown
