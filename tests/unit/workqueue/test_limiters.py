import math

import pytest

from workqueue import ExponentialLimiter, MaxOfLimiter, TokenBucketLimiter, VirtualClock


def delays(limiter, keys):
    return [limiter.next_delay(key) for key in keys]


def test_exponential_doubles_per_key_up_to_the_cap():
    limiter = ExponentialLimiter(base=1, cap=5)
    assert delays(limiter, "aabaa") == [1, 2, 1, 4, 5]
    limiter.forget("a")
    assert delays(limiter, "ab") == [1, 2]


def test_exponential_never_overflows():
    limiter = ExponentialLimiter(base=10, cap=1000)
    assert delays(limiter, "a" * 3000)[-1] == 1000
    assert limiter.retries("a") == 3000


def test_bucket_spaces_out_all_keys_and_refills_only_to_its_burst():
    clock = VirtualClock()
    limiter = TokenBucketLimiter(rate=2, burst=2, clock=clock)
    assert delays(limiter, "abcd") == [0, 0, 0.5, 1]
    clock.advance(1)
    assert delays(limiter, "e") == [0.5]
    clock.advance(1000)
    assert delays(limiter, "abc") == [0, 0, 0.5]


def test_a_caller_that_cannot_wait_takes_no_token():
    limiter = TokenBucketLimiter(rate=1, burst=1, clock=VirtualClock())
    assert [limiter.reserve(max_wait) for max_wait in (0, 0.5, 0.5, 1)] == [0, None, None, 1]


def test_max_of_takes_the_strictest_and_forgets_in_all():
    bucket = TokenBucketLimiter(rate=1, burst=1, clock=VirtualClock())
    limiter = MaxOfLimiter(bucket, ExponentialLimiter(base=0.5, cap=100))
    assert delays(limiter, "abaaaa") == [0.5, 1, 2, 3, 4, 8]
    assert limiter.retries("a") == 5
    limiter.forget("a")
    assert limiter.retries("a") == 0


@pytest.mark.parametrize(
    ("limiter", "arguments"),
    [
        (ExponentialLimiter, (0, 1)),
        (ExponentialLimiter, (2, 1)),
        (ExponentialLimiter, (math.nan, 1)),
        (TokenBucketLimiter, (0, 1)),
        (TokenBucketLimiter, (1, 0)),
    ],
)
def test_senseless_settings_are_refused(limiter, arguments):
    with pytest.raises(ValueError, match="need"):
        limiter(*arguments)
