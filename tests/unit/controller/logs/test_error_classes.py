"""The table of error classes agrees with itself and with its page."""

import re

import pytest

from controller.api.error_classes import ERROR_CLASSES
from controller.logs.errors.logged_error import classify
from tests.support.jobs import ROOT


def test_the_docs_list_every_class():
    page = (ROOT / "docs/reference/error-classes.md").read_text()

    rows = re.findall(
        r"^\| `(\w+)` \|.*\| (cause|secondary) \| (yes|no)(.*) \|$", page, re.MULTILINE
    )

    assert rows == [
        (
            each.name,
            "secondary" if each.is_secondary else "cause",
            "yes" if each.retry_helps else "no",
            ", on another node" if each.blames_node else "",
        )
        for each in ERROR_CLASSES.values()
    ]


@pytest.mark.parametrize("name", [name for name, each in ERROR_CLASSES.items() if each.patterns])
def test_no_pattern_is_hidden_by_an_earlier_class(name):
    for pattern in ERROR_CLASSES[name].patterns:
        assert classify([pattern.strip("^$").replace("*", " x ") + " 7"]) == name, pattern
