"""The core plans what it did when the walks were recorded. A difference is a change for users."""

import pytest

from tests.support.model.walks import RECORDING, SEEDS, transcript

RECORDED = RECORDING.read_text().strip().split("\n\n")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_walk_through_the_model_is_planned_as_recorded(seed):
    assert transcript(seed).split("\n") == RECORDED[seed].split("\n")
