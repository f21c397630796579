"""The table of error classes agrees with itself and with its page."""

import re

import pytest

from controller.api.error_classes import ERROR_CLASSES, is_among
from controller.logs.errors.phrases import classify, guess_class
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


@pytest.mark.parametrize("name", [name for name, each in ERROR_CLASSES.items() if each.hints])
def test_no_hint_is_hidden_by_another_class(name):
    for hint in ERROR_CLASSES[name].hints:
        text = [hint.strip("^$").replace("*", " x ") + " 7"]
        assert (classify(text) or guess_class(text)) == name, hint


def test_a_rule_that_names_a_wider_class_matches_its_kinds():
    assert is_among("FabricFault", ["NetworkError"])
    assert not is_among("NetworkError", ["FabricFault"])
    assert not is_among("OfALaterRelease", ["NetworkError"])


def test_the_advice_for_a_saved_log_names_no_part_of_a_pod():
    for each in ERROR_CLASSES.values():
        assert not re.search(r"\b(pod|replica|emptyDir|NetworkPolicy)\b", each.advice), each.name
