"""Which jobs with the same labels are one run, for `wait -l`."""

import pytest

from controller.api import expiry
from controller.api.times import LONG_AGO, NEVER
from tests.support.observations import at
from trainwarden.jobs.events import Life, split_runs

# Each job's name, creation and deletion. Then the names in the latest run, and in earlier ones.
CASES = {
    "an older run has gone": ([("a", 0, 100), ("b", 1, 200), ("c", 200, None)], "c", "ab"),
    "both runs have gone": ([("a", 0, 100), ("b", 300, 400), ("c", 301, 350)], "bc", "a"),
    "a failure went while the others ran": ([("a", 0, 5), ("b", 1, None)], "ab", ""),
    "it went before the next was submitted": ([("a", 0, 1), ("b", 30, None)], "ab", ""),
    "a slow submission of quick failures": ([("a", 0, 1), ("b", 25, 26), ("c", 50, 51)], "abc", ""),
    "two at a time": (
        [("a", 0, 100), ("b", 0, 300), ("c", 101, 900), ("d", 600, None)],
        "abcd",
        "",
    ),
    "a long job spans a pause": ([("a", 0, 900), ("b", 1, 5), ("c", 600, None)], "abc", ""),
    "the same names again at once": ([("a", 0, 2), ("b", 0, 3), ("a", 3, None)], "a", "b"),
    "a retry within the run": ([("a", 0, 2), ("b", 0, 9), ("a", 5, None)], "ab", ""),
}


def names(lives):
    return "".join(sorted(each.name for each in lives))


@pytest.mark.parametrize("case", CASES)
def test_a_run_ends_when_all_its_jobs_have_gone(case):
    jobs, latest, earlier = CASES[case]
    lives = [Life("Kind", n, at(start), at(end) if end else NEVER) for n, start, end in jobs]

    for order in (lives, lives[::-1]):
        assert tuple(map(names, split_runs(order))) == (latest, earlier)


def test_a_name_counts_once_by_its_last_job():
    first, again = Life("Kind", "a", at(0), at(0)), Life("Kind", "a", at(0))

    assert split_runs([again, first]) == ([again], [])


def test_events_without_a_time_of_creation_are_one_run():
    old = [Life("Kind", "a", LONG_AGO, at(0)), Life("Kind", "b", LONG_AGO, at(500))]

    assert names(split_runs([*old, Life("Kind", "c", at(499))])[0]) == "abc"
    assert names(split_runs([*old, Life("Kind", "c", at(500))])[0]) == "c"


@pytest.mark.parametrize("text", ["", "soon", "-1", "9" * 63])
def test_a_label_that_is_no_time_is_ignored(text):
    assert expiry.creation_in({expiry.JOB_CREATED: text}) is None
