"""The long chaos run. SOAK_MINUTES makes it longer, and SOAK_SEED changes its first seed."""

import os
import re
import time
from pathlib import Path
from statistics import median

import pytest

from tests.support.chaos.scenario import stage
from tests.support.chaos.storm import FATAL, SURVIVABLE

MINUTES = float(os.environ.get("SOAK_MINUTES", 30))
SEED = int(os.environ.get("SOAK_SEED", 1))
# Memory grows for about this many rounds, until the bounded caches and the pools are full.
WARM_UP_ROUNDS = 5

pytestmark = pytest.mark.timeout(0)


def footprint(process):
    """Resident MiB, and threads."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    resident, threads = (
        int(re.search(rf"{key}:\s*(\d+)", status)[1]) for key in ("VmRSS", "Threads")
    )
    return round(resident / 1024, 1), threads


def test_one_process_stays_flat_under_every_fault_that_it_survives():
    samples = []
    with stage(SEED, replicas=1) as (storm, play):
        [controller] = storm.controllers
        end = time.monotonic() + 60 * MINUTES
        while time.monotonic() < end or len(samples) < 3 * WARM_UP_ROUNDS:
            play(SURVIVABLE, mend_watches=False)
            samples.append(footprint(controller.process))
    print("MiB and threads after each round:", samples)

    third = len(samples) // 3
    middle, last = samples[third:-third], samples[-third:]
    assert median(mib for mib, _ in last) <= 1.05 * median(mib for mib, _ in middle)
    assert median(n for _, n in last) <= max(n for _, n in middle) + 2


@pytest.mark.parametrize("seed", range(SEED, SEED + 3))
def test_leaders_that_are_killed_and_frozen(seed):
    with stage(seed, replicas=2) as (_, play):
        play([*SURVIVABLE, *FATAL * 3], mend_watches=False)
