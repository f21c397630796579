"""The checks that every test with a controller relies on can fail."""

import signal

import pytest

from tests.support.controller import Controller

pytestmark = pytest.mark.quick


@pytest.fixture
def controller(cluster, namespace):
    """Not yet started."""
    return Controller(cluster, f"--namespace={namespace}")


def end_behind_the_tests_back(controller, signal_number):
    controller.process.send_signal(signal_number)
    controller.process.wait(60)


@pytest.mark.parametrize(("ending", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 0)])
def test_a_controller_that_ends_unasked_fails_the_test(controller, ending, code):
    with pytest.raises(AssertionError, match=f"died with code {code}"), controller:
        end_behind_the_tests_back(controller, ending)


@pytest.mark.parametrize("step", ["kill", "stop", "start", "restart"])
def test_no_later_step_hides_a_death(controller, step):
    with pytest.raises(AssertionError, match="died with code -9"), controller:
        end_behind_the_tests_back(controller, signal.SIGKILL)
        getattr(controller, step)()


def test_a_controller_may_end_when_the_test_says_so(controller):
    with controller:
        controller.restart()
        assert controller.stop() == 0
        controller.start()
        controller.process.send_signal(signal.SIGKILL)
        assert controller.wait_for_exit() == -9


def test_a_controller_that_logs_a_stack_trace_fails_the_test(cluster, controller):
    with (
        pytest.raises(AssertionError, match="logged a stack trace:\nKeyError"),
        controller,
        (cluster.folder / f"{controller.user}.log").open("a") as log,
    ):
        print('{"msg": "Pass failed", "trace": "KeyError"}', file=log)
