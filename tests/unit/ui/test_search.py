"""Which jobs an address chooses, and which commands a view offers for them."""

import shlex

import click
import pytest
from msgspec.structs import replace

from controller.views.rows import row_of
from controller.views.scope import Scope
from tests.support.jobs import pytorch
from tests.support.observations import NOW, at, parsed, status_of
from trainwarden.cli import main
from trainwarden.ui.catalog import Entry
from trainwarden.ui.search import Search
from trainwarden.ui.suggestions import Suggestions


def entry(state, **policy):
    job = parsed(pytorch(policy=policy), status=status_of(state))
    return Entry(job, (), row_of(job, (), NOW))


def row(name, seconds, **fields):
    return replace(entry("Running").row, name=name, created=at(seconds), **fields)


ROWS = [
    row("lr-10", 1, labels={"team": "vision"}),
    row("lr-9", 1, labels={"team": "vision-2"}, namespace="other"),
    row("old", 0, state="Failed", headline="ValueError: lr=0", deleted=True),
]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, ["lr-10", "lr-9", "old"]),
        ({"sort": "name"}, ["lr-9", "lr-10", "old"]),
        ({"sort": "no such order", "q": "LR- running"}, ["lr-10", "lr-9"]),
        ({"q": "team=vision"}, ["lr-10"]),
        ({"q": "lr=0"}, ["old"]),
        ({"namespace": "other"}, ["lr-9"]),
        ({"state": "Failed", "deleted": "hide"}, []),
    ],
)
def test_what_an_address_chooses(query, expected):
    search = Search.of(query)

    assert [each.name for each in search.ordered(search.among(ROWS)[0])] == expected
    assert Search.of(search.query) == search._replace(order="age")


def test_the_counts_of_states_ignore_the_chosen_state():
    assert Search(state="Failed").among(ROWS)[1] == {"Running": 2, "Failed": 1}


@pytest.mark.parametrize(
    ("search", "may_cancel"),
    [
        (Search(("sweep=a",), "ns"), True),
        (Search(("sweep=a", "lr"), "ns"), False),
        (Search(("sweep=a",), "ns", state="Running"), False),
        (Search(("sweep=a",)), False),
    ],
)
def test_a_command_that_ends_jobs_is_offered_only_for_just_those_shown(search, may_cancel):
    commands = [each.command for each in Suggestions(Scope()).for_sweep(search)]

    assert any(" cancel " in each for each in commands) == may_cancel


def test_every_offered_command_is_one_that_the_command_line_takes():
    offer, search = Suggestions(Scope(context="my cluster")), Search(("a=$(b);",), "ns")
    jobs = entry("Running"), entry("Failed"), entry("Suspended", suspend=True)
    offered = [
        *(each for job in jobs for each in offer.for_job(job)),
        *offer.for_ranks(jobs[0], "worker-0", has_agent=True),
        *offer.for_list(search._replace(state="Failed"), None, by_cause=False),
        *offer.for_list(search, None, by_cause=True),
        *offer.for_sweep(search),
        *offer.for_new_sweep(),
        *offer.for_usage(None, 7),
        *offer.for_no_jobs("ns"),
        *offer.for_trouble(),
    ]

    for _, name, *arguments in (shlex.split(each.command) for each in offered):
        values = (
            main.resolve_command(click.Context(main), [name])[1]
            .make_context(name, arguments)
            .params
        )
        assert values["context"] == "my cluster"
        assert values.get("selector") in (None, "a=$(b);")
