"""A change to the defaults never ends a job that exists."""

import pytest

from controller.api.recovery import Default, Source
from controller.lifecycle.defaults import to_store
from tests.support.jobs import pytorch
from tests.support.observations import parsed, status_of


def of_namespace(values):
    return {f"trainwarden.io/{k}": Default(text, Source.NAMESPACE) for k, text in values.items()}


AUTO = {"recovery": "auto"}


@pytest.mark.parametrize(
    ("stored", "offered", "reaches_the_job"),
    [
        ({}, AUTO, False),
        ({}, {"hang-timeout": "auto"}, False),
        ({"hang-timeout": "10s"}, {"hang-timeout": "auto"}, False),
        ({"hang-timeout": "auto"}, {"hang-timeout": "20m"}, False),
        ({"hang-timeout": "auto"}, {"hang-timeout": "off"}, True),
        ({"hang-timeout": "2h"}, {}, True),
        (AUTO | {"hang-timeout": "2h"}, AUTO, False),
        (AUTO | {"hang-timeout": "2h"}, AUTO | {"hang-timeout": "3h"}, True),
        (AUTO | {"agent": "false"}, AUTO, False),
        (AUTO, AUTO | {"agent": "false"}, True),
    ],
)
def test_only_a_change_that_cannot_end_it_reaches_a_job(stored, offered, reaches_the_job):
    job = parsed(pytorch(), status=status_of("Running"), defaults=of_namespace(stored))

    wanted = to_store(job, of_namespace(offered), knows_namespace=True)

    assert wanted == (of_namespace(offered) if reaches_the_job else None)
