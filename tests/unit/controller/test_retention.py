"""Which records a namespace keeps."""

import msgspec
import pytest

from controller.api.cluster import Quota
from controller.api.job_record import CachedRecord
from controller.records import retention
from controller.settings import HistorySettings
from tests.support.observations import at

SETTINGS = HistorySettings(max_age=100, max_records=2)


def record(name, ended, created=1000):
    identity = {"name": name, "namespace": "ns", "uid": name, "resourceVersion": "1"}
    metadata = identity | {"creationTimestamp": at(created)}
    return msgspec.convert({"metadata": metadata, "spec": {"ended": at(ended)}}, CachedRecord)


@pytest.mark.parametrize(
    ("endings", "now", "doomed"),
    [
        ({"a": 1, "b": 2}, 100, ""),
        ({"a": 1, "b": 2}, 101, "a"),
        ({"a": 3, "b": 2, "c": 1, "d": 4}, 50, "cb"),
        ({"a": 1, "b": 2, "c": 3}, 102, "ab"),
        ({"c": 1, "b": 1, "a": 1}, 50, "a"),
    ],
)
def test_the_oldest_go_first(endings, now, doomed):
    records = [record(*each) for each in endings.items()]

    assert "".join(each.name for each in retention.surplus(records, SETTINGS, at(now))) == doomed


@pytest.mark.parametrize("name", "aez")
@pytest.mark.parametrize("ended", [0, 1, 2, 3])
def test_a_record_is_written_exactly_if_it_would_not_be_pruned(name, ended):
    present, new = [record("d", 1), record("f", 2)], record(name, ended)

    is_pruned = new in retention.surplus([*present, new], SETTINGS, at(5))

    assert retention.would_be_kept(name, at(ended), present, SETTINGS) is not is_pruned


def test_a_record_that_claims_to_end_in_the_future_still_expires():
    forged = record("a", ended=10**9, created=5)

    assert retention.next_expiry([forged, record("b", 7)], SETTINGS) == at(105)
    assert retention.next_expiry([], SETTINGS) is None


@pytest.mark.parametrize(
    ("resource", "used", "full"),
    [("configmaps", 4, ""), ("configmaps", 5, "q"), ("count/configmaps", 9, "q"), ("pods", 9, "")],
)
def test_kept_logs_leave_half_of_a_quota_to_the_jobs(resource, used, full):
    status = {"hard": {resource: "10"}, "used": {resource: str(used)}}
    quota = msgspec.convert({"metadata": {"name": "q"}, "status": status}, Quota)

    assert retention.quota_without_room([quota]) == full
