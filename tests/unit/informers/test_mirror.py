import dataclasses

import pytest

from informers import Handler, key_of
from informers._mirror import Mirror
from tests.unit.informers.scripted import recorder, thing


def mirror_of(*objects, transform=None, indexes=None):
    """A mirror that has listed `objects`, and the record of what a handler hears after that."""
    mirror, heard = Mirror("things", transform, indexes or {}), []
    mirror.replace(objects)
    mirror.add_handler(recorder(heard))
    heard.clear()
    return mirror, heard


def fail(*_):
    raise RuntimeError


def untag(obj):
    if "poison" in obj.tags:
        raise RuntimeError
    return dataclasses.replace(obj, tags=())


@pytest.mark.parametrize(("namespace", "key"), [("ns", "ns/a"), ("", "a"), (None, "a")])
def test_key(namespace, key):
    assert key_of(thing("a", namespace=namespace)) == key


def test_only_the_first_list_and_replays_are_initial():
    mirror, early, late = Mirror("things", None, {}), [], []
    mirror.add_handler(recorder(early))
    mirror.replace([thing("a")])
    mirror.replace([thing("a"), thing("b")])
    mirror.add_handler(recorder(late))
    mirror.put(thing("c"))
    assert early == [("initial", thing("a")), ("add", thing("b")), ("add", thing("c"))]
    assert late == [("initial", thing("a")), ("initial", thing("b")), ("add", thing("c"))]


def test_relist_announces_deletes_first_and_nothing_for_the_unchanged():
    unchanged, reborn = thing("unchanged"), thing("reborn", 2, uid="second")
    mirror, heard = mirror_of(unchanged, thing("changed"), thing("reborn"), thing("gone"))
    mirror.replace([thing("new"), thing("unchanged"), thing("changed", 2), reborn])
    assert heard == [
        ("delete", thing("reborn")),
        ("delete", thing("gone")),
        ("add", thing("new")),
        ("update", thing("changed"), thing("changed", 2)),
        ("add", reborn),
    ]
    assert mirror.store.get("unchanged") is unchanged


def test_new_uid_in_a_watch_is_a_delete_and_an_add():
    mirror, heard = mirror_of(thing("a"))
    mirror.put(thing("a", 2, uid="second"))
    assert heard == [("delete", thing("a")), ("add", thing("a", 2, uid="second"))]


@pytest.mark.parametrize(
    ("final_state", "announced"),
    [
        pytest.param(thing("a", 2, tags="x"), thing("a", 2), id="transformed final state"),
        pytest.param(None, thing("a"), id="no final state"),
        pytest.param(thing("a", 2, uid="second"), thing("a"), id="another object's"),
        pytest.param(thing("a", 2, tags=["poison"]), thing("a"), id="transform fails"),
    ],
)
def test_delete_is_announced_once_with_the_best_state_known(final_state, announced):
    mirror, heard = mirror_of(thing("a"), transform=untag)
    mirror.remove("a", final_state)
    mirror.remove("a", final_state)
    assert heard == [("delete", announced)]


def test_handlers_find_the_whole_list_in_the_store_and_its_indexes():
    mirror, found = Mirror("things", None, {"tag": lambda obj: obj.tags}), []
    mirror.add_handler(Handler(on_add=lambda *_: found.append(mirror.store.by_index("tag", "x"))))
    objects = [thing("a", tags="x"), thing("b", tags="x")]
    mirror.replace(objects)
    assert found == [objects, objects]


def test_failing_handler_keeps_nothing_from_the_others(caplog):
    mirror, heard = Mirror("things", None, {}), []
    mirror.add_handler(Handler(on_add=fail))
    mirror.add_handler(recorder(heard))
    mirror.replace([thing("a"), thing("b")])
    assert heard == [("initial", thing("a")), ("initial", thing("b"))]
    assert [record.key for record in caplog.records] == ["a", "b"]


def test_handler_added_by_a_handler_hears_each_object_once():
    mirror, heard = Mirror("things", None, {}), []

    def add_another(obj, _initial):
        if obj == thing("a"):
            mirror.add_handler(recorder(heard))

    mirror.add_handler(Handler(on_add=add_another))
    mirror.replace([thing("a"), thing("b")])
    assert heard == [("initial", thing("a")), ("initial", thing("b"))]


def test_object_is_absent_while_its_transform_fails(caplog):
    mirror, heard = mirror_of(thing("a"), thing("b", tags=["poison"]), transform=untag)
    mirror.put(thing("a", 2, tags=["poison"]))
    mirror.put(thing("b", 3))
    assert heard == [("delete", thing("a")), ("add", thing("b", 3))]
    assert [record.key for record in caplog.records] == ["b", "a"]


def test_failing_index_costs_only_that_index(caplog):
    indexes = {"broken": fail, "uid": lambda obj: obj.metadata.uid}
    mirror, _ = mirror_of(thing("a"), indexes=indexes)
    assert mirror.store.by_index("uid", "first") == mirror.store.list() == [thing("a")]
    assert mirror.store.by_index("broken", "first") == []
    assert [record.index for record in caplog.records] == ["broken"]


def test_unknown_index_is_an_error_not_an_empty_answer():
    mirror, _ = mirror_of()
    with pytest.raises(KeyError):
        mirror.store.by_index("misspelt", "x")
