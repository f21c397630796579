import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controller.kube.errors import ApiError
from controller.kube.source import SourceDecoder
from informers import Bookmark, Changed, Deleted, Page, Unreadable


class Metadata(msgspec.Struct, rename="camel"):
    namespace: str = "ns"
    name: str = ""
    uid: str = ""
    resource_version: str = "7"


class Job(msgspec.Struct):
    metadata: Metadata
    replicas: int = 0
    note: str = ""
    spec: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)


DECODER = SourceDecoder(Job, "jobs")
DEEP = b'{"a":[' * 4000 + rb'"]}\"]"' + b"]}" * 4000


def item(name, fields=b'"replicas":0'):
    metadata = b'{"namespace":"ns","name":"%s","resourceVersion":"7"}' % name.encode()
    return b'{%s,"metadata":%s}' % (fields, metadata)


def job(name, **fields):
    return Job(Metadata(name=name), **fields)


def listing(*items):
    return b'{"items":[%s],"metadata":{"resourceVersion":"9","continue":"next"}}' % b",".join(items)


def line(event_type, obj):
    return b'{"type":"%s","object":%s}' % (event_type.encode(), obj)


def test_page():
    assert DECODER.page(listing(item("a"))) == Page([job("a")], "9", "next")
    empty = b'{"items":null,"metadata":{"resourceVersion":"9","continue":""}}'
    assert DECODER.page(empty) == Page([], "9", None)


@pytest.mark.parametrize(
    ("event_type", "event"),
    [
        ("ADDED", Changed(job("a"))),
        ("MODIFIED", Changed(job("a"))),
        ("DELETED", Deleted(job("a"))),
        ("BOOKMARK", Bookmark("7")),
    ],
)
def test_event(event_type, event):
    assert DECODER.event(line(event_type, item("a"))) == event


def test_error_event_is_an_api_error():
    status = b'{"kind":"Status","metadata":{},"reason":"Expired","message":"too old","code":410}'
    with pytest.raises(ApiError, match="410 Expired: too old"):
        DECODER.event(line("ERROR", status))


@pytest.mark.parametrize(
    "fields",
    [b'"replicas":"two"', b'"replicas":1e999', b'"replicas":' + DEEP, b'"note":null'],
    ids=lambda fields: fields[:20].decode(),
)
def test_item_that_does_not_fit_costs_only_itself(fields, caplog):
    odd = item("odd", fields)
    assert DECODER.page(listing(item("a"), odd, item("b"))).items == [job("a"), job("b")]
    assert DECODER.event(line("MODIFIED", odd)) == Unreadable("ns/odd", "7")
    assert DECODER.event(line("DELETED", odd)) == Unreadable("ns/odd", "7")
    assert [record.key for record in caplog.records if record.levelname == "ERROR"] == [
        "ns/odd"
    ] * 3


@pytest.mark.parametrize(
    ("fields", "note"),
    [
        (b'"unknown":' + DEEP + b',"note":"after"', "after"),
        (b'"spec":' + DEEP + b',"note":"after"', "after"),
        (rb'"note":"\ud800 \udc00 \ud83d\ude00 \\ud800"', "\ufffd \ufffd \U0001f600 \\ud800"),
        (rb'"unknown":"\ud800","note":"after"', "after"),
        (b'"note":"\xff"', "\ufffd"),
    ],
    ids=["deep and skipped", "deep and kept", "surrogates", "skipped surrogate", "bad UTF-8"],
)
def test_json_that_only_go_accepts_is_mended(fields, note):
    page = DECODER.page(listing(item("a"), item("odd", fields), item("b")))
    assert [(obj.metadata.name, obj.note) for obj in page.items] == [
        ("a", ""),
        ("odd", note),
        ("b", ""),
    ]
    assert DECODER.event(line("ADDED", item("odd", fields))).object.note == note


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(note=st.text('[]{}"\\\n\0\u2028u\U0001f600d8'), escaped=st.booleans())
def test_mending_one_item_leaves_the_strings_of_others_alone(note, escaped):
    neighbour = item("a", b'"note":' + json.dumps(note, ensure_ascii=escaped).encode())
    deep = item("deep", b'"unknown":' + b"[" * 2000 + b"]" * 2000)
    page = DECODER.page(listing(neighbour, deep, neighbour))
    assert page.items == [job("a", note=note), job("deep"), job("a", note=note)]


@pytest.mark.parametrize(
    "reply",
    [b"", b"<html>", b"{}", listing(item("a"))[:-9], b'{"x":' + b"[" * 5000, line("?", item("a"))],
    ids=["empty", "html", "no list", "cut short", "deep and cut short", "unknown event"],
)
def test_reply_of_the_wrong_shape_is_an_error_not_an_empty_list(reply):
    with pytest.raises(msgspec.DecodeError):
        DECODER.page(reply)
    with pytest.raises(msgspec.DecodeError):
        DECODER.event(reply)
