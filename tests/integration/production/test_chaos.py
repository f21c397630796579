"""Jobs of every kind under every fault. `make soak` runs more jobs and seeds, and for longer."""

import pytest

from tests.support.chaos.scenario import stage
from tests.support.chaos.storm import FATAL, SURVIVABLE
from tests.support.tiers import sized

pytestmark = pytest.mark.alone


@pytest.mark.timeout(900)
def test_every_job_ends_as_it_should_exactly_once():
    with stage(seed=0, replicas=2, jobs=sized(78, in_soak=200)) as (_, play):
        play([*SURVIVABLE, *FATAL, "kill_leader"], mend_watches=True)
