"""The queue against a model that is too simple to be wrong: lists, searched from the start."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from workqueue import ExponentialLimiter, RateLimitingQueue, VirtualClock

KEYS = "abcd"
keys = st.sampled_from(KEYS)


class Model:
    def __init__(self):
        self.now = 0
        self.normal, self.low = [], []
        self.held = {}  # Key in progress: the `low_priority` of each add since.
        self.timers = {}  # Key: moment, in the order in which they were set.
        self.retries = dict.fromkeys(KEYS, 0)

    def add(self, key, low=False):
        if key in self.held:
            self.held[key].append(low)
        elif low and key not in self.normal + self.low:
            self.low.append(key)
        elif not low and key not in self.normal:
            self.low = [other for other in self.low if other != key]
            self.normal.append(key)

    def add_after(self, key, seconds):
        if seconds <= 0:
            self.add(key)
        elif key not in self.timers or self.now + seconds < self.timers[key]:
            self.timers.pop(key, None)
            self.timers[key] = self.now + seconds

    def advance(self, seconds):
        self.now += seconds
        for key in sorted(self.timers, key=self.timers.get):
            if self.timers[key] <= self.now:
                del self.timers[key]
                self.add(key)

    def get(self):
        key = (self.normal or self.low).pop(0)
        self.held[key] = []
        return key

    def done(self, key):
        for low in self.held.pop(key):
            self.add(key, low)


class QueueMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.model = Model()
        self.clock = VirtualClock()
        self.queue = RateLimitingQueue[str](clock=self.clock, limiter=ExponentialLimiter(1, 8))

    @rule(key=keys, low=st.booleans())
    def add(self, key, low):
        self.queue.add(key, low_priority=low)
        self.model.add(key, low)

    @rule(key=keys, seconds=st.integers(-1, 9))
    def add_after(self, key, seconds):
        self.queue.add_after(key, seconds)
        self.model.add_after(key, seconds)

    @rule(key=keys)
    def add_rate_limited(self, key):
        self.queue.add_rate_limited(key)
        self.model.add_after(key, min(8, 2 ** self.model.retries[key]))
        self.model.retries[key] += 1

    @rule(key=keys)
    def forget(self, key):
        self.queue.forget(key)
        self.model.retries[key] = 0

    @rule(seconds=st.integers(0, 4))
    def advance(self, seconds):
        self.clock.advance(seconds)
        self.model.advance(seconds)

    @precondition(lambda self: self.model.normal or self.model.low)
    @rule()
    def get(self):
        assert self.queue.get() == self.model.get()

    @precondition(lambda self: self.model.held)
    @rule(data=st.data())
    def done(self, data):
        key = data.draw(st.sampled_from(sorted(self.model.held)))
        self.queue.done(key)
        self.model.done(key)

    @invariant()
    def agrees(self):
        stats = self.queue.stats()
        assert stats.normal_depth == len(self.model.normal)
        assert stats.low_priority_depth == len(self.model.low)
        assert len(self.queue) == len(self.model.normal + self.model.low)
        assert {key: self.queue.retries(key) for key in KEYS} == self.model.retries


TestQueueAgainstModel = QueueMachine.TestCase
TestQueueAgainstModel.settings = settings(
    derandomize=True, database=None, deadline=None, max_examples=60, stateful_step_count=60
)
