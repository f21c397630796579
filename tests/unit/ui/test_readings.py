"""What the web page reads in the background, and how often."""

import threading
from types import SimpleNamespace

import pytest

from controller.kube.errors import KubeError
from trainwarden.ui.readings import Readings


@pytest.fixture
def clock():
    return SimpleNamespace(now=0)


@pytest.fixture
def ask(clock):
    """Asks, lets any read finish, and returns the result. Each read adds one to the last."""
    readings = Readings(lambda: None, threads=1, pause=1, clock=lambda: clock.now)

    def ask(version=1, max_age=10, read=lambda old: (old or 0) + 1):
        readings.get("subject", read, version, max_age)
        # The one thread takes its reads in turn.
        done = threading.Event()
        readings.get(object(), lambda _: done.set())
        done.wait()
        return readings.peek("subject")

    yield ask
    readings.close()


def test_it_reads_again_only_after_a_change_or_with_age_and_never_within_the_pause(ask, clock):
    assert (ask(), ask(version=2)) == (1, 1)
    clock.now = 1
    assert (ask(), ask(version=2)) == (1, 2)
    clock.now = 10.9
    assert ask(version=2) == 2
    clock.now = 11
    assert ask(version=2) == 3


def test_a_failed_read_keeps_the_old_result_and_is_tried_again(ask, clock):
    def fail(_):
        raise KubeError("no answer")

    ask()
    clock.now = 1
    assert ask(version=2, read=fail) == 1
    clock.now = 2
    assert ask(version=2) == 2
