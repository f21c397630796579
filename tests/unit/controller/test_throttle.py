from controller.kube.throttle import Throttle


def test_a_burst_passes_and_the_rest_queue_up():
    throttle = Throttle(qps=2, burst=2, clock=lambda: 0)
    assert [throttle.reserve(60) for _ in range(4)] == [0, 0, 0.5, 1]


def test_idle_time_refills_no_more_than_the_burst():
    now = 0
    throttle = Throttle(qps=1, burst=2, clock=lambda: now)
    throttle.reserve(60)
    now = 1000
    assert [throttle.reserve(60) for _ in range(3)] == [0, 0, 1]


def test_a_caller_that_cannot_wait_takes_no_token():
    throttle = Throttle(qps=1, burst=1, clock=lambda: 0)
    assert [throttle.reserve(patience) for patience in (0, 0.5, 0.5, 1)] == [0, None, None, 1]
