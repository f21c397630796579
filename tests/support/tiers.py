"""What happens to a tier of tests that this machine cannot run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import pytest

from localcluster import Unavailable

SKIP_PREFIX = "TIER NOT RUN: "


def cannot_run(tier: str, reason: str) -> NoReturn:
    """Skip, to be reported at the end of the run. In CI, where nobody would read that, fail."""
    if os.environ.get("CI"):
        pytest.fail(f"the {tier} tier cannot run, and CI must run it: {reason}", pytrace=False)
    pytest.skip(f"{SKIP_PREFIX}{tier}: {reason}")


@contextmanager
def needed_by(tier: str) -> Iterator[None]:
    """Excuse a tier if the machine lacks what it needs. A cluster that breaks is still an error."""
    try:
        yield
    except Unavailable as error:
        cannot_run(tier, str(error))


def sized(usually: int, in_soak: int) -> int:
    """The size of a test that `make soak` runs again, larger."""
    return in_soak if os.environ.get("SOAK_FULL_SIZE") else usually
