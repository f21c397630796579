"""The web page's charts, whatever losses a log claims."""

from datetime import date
from xml.etree import ElementTree

import pytest

from controller.api.progress import MAX_STEP, Checkpoint
from controller.views.days import Day
from controller.views.job_view import Span
from controller.views.progress import Start, Training
from tests.support.observations import NOW
from trainwarden.ui import charts
from trainwarden.ui.rendering import placed


def training(losses, checkpoint=None, starts=()):
    return Training(tuple(losses), None, checkpoint, tuple(starts), 0)


def texts(svg):
    return [each.text for each in ElementTree.fromstring(svg).iter("text") if each.text]


@pytest.mark.parametrize(
    ("low", "high", "whole", "expected"),
    [
        (0, 300, True, [0, 50, 100, 150, 200, 250, 300]),
        (1.1, 4.1, False, [1.5, 2, 2.5, 3, 3.5, 4]),
        (7, 8, True, [7, 8]),
    ],
)
def test_ticks_are_round(low, high, whole, expected):
    assert charts.ticks(low, high, whole=whole) == expected


@pytest.mark.parametrize(
    "losses",
    [
        [(5, 1.0)],
        [(1, 0.0), (2, 0.0)],
        [(1, -3.0), (2, -3.0)],
        [(1, 1.7e308), (2, -1.7e308)],
        [(1, 5e-324), (2, 1e300)],
        [(0, 1.0), (MAX_STEP, 1.0 + 1e-15)],
        [(MAX_STEP - 1, 2.0), (MAX_STEP, 1.0)],
    ],
)
def test_any_curve_is_drawn_without_what_the_policy_refuses(losses):
    for svg in (charts.loss_chart(training(losses)), charts.comparison_chart((tuple(losses), ()))):
        assert "step" in texts(svg)
        assert not any(word in svg for word in ("nan", "inf", "style", "script", "http"))


def test_a_run_that_diverges_makes_the_scale_logarithmic():
    good, diverged = ((1, 2.0), (9, 0.5)), ((1, 2.0), (9, 9000.0))

    assert "loss" in texts(charts.comparison_chart((good,)))
    assert {"loss (logarithmic)", "1", "1000"} <= {
        *texts(charts.comparison_chart((good, diverged)))
    }


def test_a_restart_is_marked_where_the_job_went_on_or_else_where_it_had_stopped():
    saved, newest = Checkpoint(step=100), Checkpoint(step=200)
    starts = [
        Start(1, NOW, 0, 130, 0, None),
        Start(2, NOW, 100, 180, 30, saved),
        Start(3, NOW, None, 220, 0, None),
    ]
    job = training([(1, 2.0), (220, 1.0)], newest, starts)

    assert (charts.restart_steps(job), charts.checkpoint_steps(job)) == ([100, 180], [100, 200])
    assert texts(charts.loss_chart(job)).count("restart") == 2


def test_a_month_names_some_of_its_days_and_always_the_last():
    days = [Day(date(2030, 1, number), 1, 0.5) for number in range(1, 31)]

    names = [text for text in texts(charts.days_chart(days)) if text.startswith("Jan")]

    assert (len(names), names[-1]) == (8, "Jan 30")


def test_a_short_restart_shows_in_a_long_timeline():
    spans = [Span("Running", 1e6), Span("Restarting", 1), Span("Running", 1e6)]

    assert [each[1:] for each in placed(spans)] == [(0, 49.5), (49.5, 1), (50.5, 49.5)]
