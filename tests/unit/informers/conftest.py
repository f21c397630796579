from collections.abc import Iterator

import pytest

from tests.support.threads import no_leaked_threads


@pytest.fixture(autouse=True)
def _no_leaked_threads() -> Iterator[None]:
    with no_leaked_threads():
        yield
