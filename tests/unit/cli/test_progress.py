"""What `jobs` and `explain` show of a job's steps."""

import json

import pytest

from controller.api.history import History, Period, RunState
from controller.api.progress import Checkpoint, NonFiniteLoss, Notice, Progress, Stretch
from controller.views.job_view import Event, duration_of, job_view
from controller.views.progress import read_running
from controller.views.summary import summarize
from tests.support.container_log import ContainerLog
from tests.support.jobs import pytorch
from tests.support.observations import NOW, at, parsed, pod, stamp, status_of
from trainwarden.jobs.progress import cells_of, plot
from trainwarden.jobs.report import print_explanation
from trainwarden.jobs.waiting import gist_of

EARLIER = Progress((Stretch(1, 0, 140, at(-300), at(-100)),), 500, loss="2", as_of=at(-100))


def job_with(state="Running", progress=EARLIER, **more):
    return parsed(pytorch(), status=status_of(state), progress=progress, **more)


def live(job, last_at=0, first=100, last=150):
    """One step a second."""
    log = ContainerLog()
    for step in range(first + 1, last + 1):
        log.write(at(last_at - last + step), f"step {step}/500 loss {100 / step}\n")
    master = pod("j-master-0", attempt=2)
    return read_running(job, [master], lambda _, query: log.read({"tailLines": 10**6, **query}))


def cells(job, found, now=NOW):
    return tuple(cells_of(summarize(job, now, found).progress).values())


def test_a_running_job_has_the_step_of_its_log_and_the_time_left():
    assert cells(job_with(), live(job_with())) == ("150/500", "0.6667", "5m50s")


def test_a_step_that_is_not_current_is_in_parentheses_and_gives_no_estimate():
    job = job_with()
    assert cells(job, None) == ("(140/500)", "2", "")
    assert cells(job, live(job), now=at(120)) == ("(150/500)", "0.6667", "")
    assert cells(job, live(job, last=500), now=at(120)) == ("500/500", "0.2", "0s")
    assert cells(job_with("Suspended"), None) == ("140/500", "2", "")


def test_a_job_that_has_ended_is_not_read():
    assert live(job_with("Failed")) is None


@pytest.mark.parametrize("state", ["Running", "Succeeded"])
def test_a_loss_that_is_nan_is_said_aloud_and_is_valid_json(state, capsys):
    diverged = Progress(loss="nan", first_non_finite=NonFiniteLoss("nan", 7))
    story = job_view(job_with(state, diverged), [], NOW)

    print_explanation(story, as_json=True)

    shown = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert (shown["progress"]["loss"], shown["progress"]["nonFiniteLoss"]) == (None, "nan")
    assert story.headline == story.message == "The loss turned NaN by step 7"
    assert story.next_step.startswith("Do not use the weights")
    assert gist_of(story) != gist_of(summarize(job_with(state)))


def test_explain_has_the_checkpoint_each_start_and_each_warning_once(capsys):
    notice, checkpoint = Notice("SaveFailed", "disk full"), Checkpoint(100, "/c", True, 1.5)
    job = job_with(progress=Progress(EARLIER.stretches, checkpoint=checkpoint, notices=(notice,)))
    event = Event(job.metadata, type="Warning", reason="SaveFailed", message="disk full")
    story = job_view(job, [], NOW, [event], live=live(job, first=120))

    print_explanation(story, as_json=False)

    output = capsys.readouterr().out
    assert "Step 150 of 500 (30%), loss 0.6667, 1 steps/s, 5m50s left" in output
    assert "Last checkpoint: step 100, /c, saved by the agent in 1.5 s" in output
    assert "attempt 2   resumed at step 120, 20 steps back, and reached 150" in output
    assert output.count("disk full") == 1


def test_the_plot_spans_the_steps_and_the_losses():
    rows = list(plot(((10, 4.0), (20, 2.0), (110, 0.5))))

    assert rows[0].startswith("  4 |*") and rows[5].startswith("0.5 |") and rows[5].endswith("*")
    assert rows[6].split() == ["step", "10", "110"] and len(rows[6]) == len(rows[5])
    assert len(list(plot(((1, 1e308), (1, -1e308), (1, 0.0))))) == 7


def test_the_duration_leaves_out_every_wait_and_outlasts_a_resume():
    states = ("Starting", "Queued", "Running", "Suspended", "Starting", "Running")
    periods = tuple(Period(at(100 * n), RunState(each)) for n, each in enumerate(states))

    def duration(periods, now, *shown, **times):
        status = status_of(*shown, **times)
        return duration_of(
            parsed(pytorch(), status=status, ran=True, history=History(periods)), at(now)
        )

    assert duration(periods[:4], 9000, "Suspended") == 200
    assert duration(periods, 510, "Running") == 310
    assert duration(periods, 9000, "Succeeded", completionTime=stamp(520)) == 320
    assert duration((), 9000, "Succeeded", completionTime=stamp(520)) == 620
