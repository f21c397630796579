"""Which jobs with the same labels are one round, for `wait -l`."""

from dataclasses import replace as evolve

import pytest
from msgspec.structs import replace

from controller.api.job import Deletion, DeletionCause
from controller.views.records import job_of
from tests.support.observations import at
from tests.support.records import STORED, as_listed
from trainwarden.jobs.rounds import split_rounds

# Each job's name, creation and deletion. Then the names in the latest round, and in earlier ones.
CASES = {
    "an older round has gone": ([("a", 0, 100), ("b", 1, 200), ("c", 200, None)], "c", "ab"),
    "both rounds have gone": ([("a", 0, 100), ("b", 300, 400), ("c", 301, 350)], "bc", "a"),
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
    "and within the second": ([("a", 0, 2), ("b", 0, 3.5), ("a", 3, None)], "a", "b"),
    "a retry within the round": ([("a", 0, 2), ("b", 0, 9), ("a", 5, None)], "ab", ""),
}


def job(name, created, deleted=None):
    stored = job_of(as_listed(STORED["failed"]))
    return evolve(
        stored,
        metadata=replace(stored.metadata, name=name, creation_timestamp=at(created)),
        deletion=None if deleted is None else Deletion(at(deleted), DeletionCause.TTL),
    )


def names(jobs):
    return "".join(sorted(each.name for each in jobs))


@pytest.mark.parametrize("case", CASES)
def test_a_round_ends_when_all_its_jobs_have_gone(case):
    lives, latest, earlier = CASES[case]
    jobs = [job(*each) for each in lives]

    for order in (jobs, jobs[::-1]):
        assert tuple(map(names, split_rounds(order))) == (latest, earlier)


def test_a_name_counts_once_by_its_last_job():
    first, again = job("a", 0, 0), job("a", 0)

    assert split_rounds([again, first]) == ([again], [])
