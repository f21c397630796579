"""The store, its indexes and what handlers hear, against a plain dict."""

import itertools

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from informers import key_of
from informers._mirror import Mirror
from tests.unit.informers.scripted import recorder, thing

NAMES, TAGS = "abc", "xyz"
names = st.sampled_from(NAMES)


def replay(heard):
    """Rebuild a store from what a handler heard, checking that each step follows from the last."""
    state = {}
    for verb, obj, *new in heard:
        if verb in ("initial", "add"):
            assert key_of(obj) not in state
            state[key_of(obj)] = obj
        elif verb == "update":
            assert state[key_of(obj)] == obj
            assert new[0].metadata.uid == obj.metadata.uid
            assert int(new[0].metadata.resource_version) > int(obj.metadata.resource_version)
            state[key_of(obj)] = new[0]
        else:
            assert state.pop(key_of(obj)).metadata.uid == obj.metadata.uid
    return state


class MirrorMachine(RuleBasedStateMachine):
    """Changes on the server are seen or missed; a relist makes up for the missed ones."""

    def __init__(self):
        super().__init__()
        self.mirror = Mirror("things", None, {"tag": lambda obj: obj.tags})
        self.versions = itertools.count(1)
        self.server, self.expected, self.records = {}, {}, []
        self.add_handler()

    @rule(name=names, uid=st.sampled_from("12"), tags=st.text(TAGS, max_size=3), seen=st.booleans())
    def write(self, name, uid, tags, seen):
        obj = self.server[name] = thing(name, next(self.versions), uid=uid, tags=tags)
        if seen:
            self.mirror.put(obj)
            self.expected[name] = obj

    @rule(name=names, seen=st.booleans())
    def delete(self, name, seen):
        final_state = self.server.pop(name, None)
        if seen:
            self.mirror.remove(name, final_state)
            self.expected.pop(name, None)

    @rule()
    def relist(self):
        self.mirror.replace(self.server.values())
        self.expected = dict(self.server)

    @precondition(lambda self: len(self.records) < 3)
    @rule()
    def add_handler(self):
        self.records.append([])
        self.mirror.add_handler(recorder(self.records[-1]))

    @invariant()
    def store_agrees(self):
        store, objects = self.mirror.store, [self.expected[key] for key in sorted(self.expected)]
        assert len(store) == len(objects)
        assert sorted(store.list(), key=key_of) == objects
        assert [store.get(name) for name in NAMES] == [self.expected.get(name) for name in NAMES]
        for tag in TAGS:
            tagged = [obj for obj in objects if tag in obj.tags]
            assert sorted(store.by_index("tag", tag), key=key_of) == tagged

    @invariant()
    def index_keeps_no_empty_bucket(self):
        assert all(self.mirror.store._indexes["tag"].buckets.values())

    @invariant()
    def handlers_agree(self):
        assert all(replay(heard) == self.expected for heard in self.records)


TestMirrorAgainstModel = MirrorMachine.TestCase
TestMirrorAgainstModel.settings = settings(
    derandomize=True, database=None, deadline=None, max_examples=50, stateful_step_count=40
)
