"""The annotation in which a job's charges and results outlive its pods, and this release."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from controller.api.cause import Incident, Outcome
from controller.api.schema import MAX_REPLICAS
from controller.api.state import (
    VERSION,
    Active,
    Confirming,
    JobState,
    Settling,
    Stopping,
    StopReason,
    format_indexes,
    parse_indexes,
)
from controller.api.state_codec import encode_state, read_state
from controller.api.times import format_time

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
# Running jobs carry this across an upgrade. Never edit it: add a later version beside it.
VERSION_1 = (
    '{"version":1,"uid":"u","ran":true,"succeeded":{"Worker":"0-3,7"},"charges":2,'
    '"restarts":{"0123456789ab":4},"retiring":["ba9876543210"],"backoffRound":3,'
    '"retryAt":"2030-01-01T12:00:04.500000Z","firstIncident":"pod j-worker-5: was deleted",'
    '"lastIncidentAt":"2030-01-01T12:00:00Z"}'
)
VERSION_1_WITH_RECOVERY = (
    '{"version":1,"uid":"u","ran":true,"disruptedLauncher":"0123456789ab","restartCount":7,'
    '"recentRestarts":[{"time":"2030-01-01T12:00:00Z","cause":"why","charged":false}],'
    '"attempt":3,"handling":{"scope":"job","rules":[{"action":"FailJob","onExitCodes":'
    '{"operator":"In","values":[42],"containerName":"c"},"onRoles":["Worker"]},{"action":"Ignore",'
    '"onPodConditions":[{"type":"DisruptionTarget"}],"onReasons":["Preempted"]}]},'
    '"live":{"Worker":"0-1"},"restarting":true,"reforming":true,'
    '"formingSince":"2030-01-01T12:00:01Z"}'
)
VERSION_1_WITH_ROOT_CAUSE = (
    '{"version":1,"uid":"u","handling":{"rules":[{"action":"Ignore","onReasons":["Hung"]},'
    '{"action":"FailJob","onErrors":["Exception"]}]},"cause":{"role":"Worker","index":1,'
    '"pod":"j-worker-1","mainExit":{"container":"pytorch","code":1,"rankCode":42}},"reruns":1,'
    '"rootCause":{"replica":"worker-1","pod":"j-worker-1","node":"n","error":{"errorClass":'
    '"PeerLost","line":"why","location":"train.py:8","rank":2},"at":"2030-01-01T12:00:00Z",'
    '"attempt":2,"certain":false,"alike":1,"suspects":["worker-0"],"logKey":"first.log"},'
    '"rootCauses":1,"longestSilence":900}'
)
VERSION_1_WITH_ROLE_LIMITS = (
    '{"version":1,"uid":"u","roleCharges":{"node":2},"roleStarts":{"node":"2030-01-01T12:00:00Z"},'
    '"jobRestarts":1,"unshown":{"startTime":"2030-01-01T12:00:00Z"}}'
)
VERSION_1_WITH_AGENT = (
    '{"version":1,"uid":"u","handling":{"scope":"job","agent":true,"inPlace":true,'
    '"avoidsNodes":true},"restarting":true,"cause":{"role":"Worker","index":1,"pod":"j-worker-1",'
    '"nodeTrouble":"has the label a=b"},"barrierSince":"2030-01-01T12:00:00Z","lacksShell":true,'
    '"slowRank":"worker-1 is slow","suspectNodes":[{"name":"n","at":"2030-01-01T12:00:00Z",'
    '"why":"why","isAvoided":false}],"avoidsLoosely":true}'
)
VERSION_1_WITH_HISTORY = (
    '{"version":1,"uid":"u","history":{"periods":[{"at":"2030-01-01T12:00:00.500000Z","state":'
    '"Restarting","reason":"Exit","note":"why","attempt":2}],"omitted":4,"gpuTime":{"until":'
    '"2030-01-01T12:00:01Z","held":8,"useful":1.5,"lost":{"Starting":2.5},"undecided":3.5},'
    '"nodeFailures":[{"node":"n","cause":"Exit","count":2}]},"defaults":{"trainwarden.io/agent":'
    '{"value":"true","source":"namespace"}},"restartRequest":"abc"}'
)
VERSION_1_WITH_HELD_ENDING = (
    '{"version":1,"uid":"u","heldEnding":{"conditions":[{"type":"Failed","status":"True",'
    '"reason":"Cancelled","message":"why"}],"completionTime":"2030-01-01T12:00:00Z"}}'
)


# What the lifecycle of commit 5fd8925 stored in its own tests. Each has a key that no other has.
RECORDED = Path(__file__).with_name("released_states.jsonl").read_text().splitlines()
RELEASED = [
    *(VERSION_1, VERSION_1_WITH_RECOVERY, VERSION_1_WITH_ROOT_CAUSE, VERSION_1_WITH_ROLE_LIMITS),
    *(VERSION_1_WITH_AGENT, VERSION_1_WITH_HISTORY, VERSION_1_WITH_HELD_ENDING, *RECORDED),
]


@pytest.mark.parametrize("text", RELEASED, ids=range(len(RELEASED)))
def test_all_that_a_release_stored_is_read_and_written_back(text):
    stored = json.loads(text)
    state = read_state(text, stored["uid"])

    if first := stored.pop("firstIncident", None):
        stored["troubleBeganWith"] = {"note": first}
    if stored.get("restarting"):
        stored.pop("cause", None)  # A restart that is under way has made that failure moot.
    assert json.loads(encode_state(state, over=text)) == stored
    stored.pop("disruptedLauncher", None)  # It was about retries that a launcher's Job did.
    assert json.loads(encode_state(state)) == stored


@pytest.mark.parametrize(
    "phase",
    [
        Active(),
        Settling(Outcome("Worker", 0, "j-worker-0"), NOON),
        Confirming(Outcome("Master", 0, "j-master-0", succeeded=True), NOON),
        Stopping(StopReason.FAILURE, in_place_since=NOON),
        *map(Stopping, StopReason),
    ],
)
def test_every_phase_is_read_as_it_was_written(phase):
    state = JobState(VERSION, "u", phase=phase)

    assert read_state(encode_state(state), "u") == state


def test_a_restart_that_an_earlier_release_began_after_our_suspension_is_a_restart():
    text = '{"version":1,"uid":"u","stopReason":"Suspend","restarting":true}'

    assert read_state(text, "u").restarting


def test_what_the_first_release_wrote_is_still_read():
    state = read_state(VERSION_1, "u")

    assert state.lifetime.ran
    assert parse_indexes(state.attempt.succeeded["Worker"]) == {0, 1, 2, 3, 7}
    assert (state.lifetime.counted_failures, state.lifetime.container_restarts) == (
        2,
        {"0123456789ab": 4},
    )
    assert (state.run.counted_pods, state.run.backoff_round) == (("ba9876543210",), 3)
    assert state.run.retry_at == datetime(2030, 1, 1, 12, 0, 4, 500_000, UTC)
    assert state.run.first_incident == Incident(note="pod j-worker-5: was deleted")
    assert state.run.last_incident_at == datetime(2030, 1, 1, 12, tzinfo=UTC)
    assert read_state(encode_state(state), "u") == state


def test_a_field_that_a_later_release_adds_does_not_cost_the_others():
    assert read_state(VERSION_1.replace("{", '{"newer":[1],', 1), "u") == read_state(VERSION_1, "u")


UNUSABLE = {
    "empty": "",
    "cut short": VERSION_1[:-1],
    "no object": "[]",
    "too deep": '{"x":' + "[" * 5000,
    "another job's": VERSION_1.replace('"u"', '"another"'),
}


@pytest.mark.parametrize("text", UNUSABLE.values(), ids=UNUSABLE)
def test_an_unusable_state_reads_as_a_blank_one(text):
    assert read_state(text, "u") == JobState(VERSION, "u")


@pytest.mark.parametrize(
    ("good", "bad"), [('"backoffRound":3', '"backoffRound":-2'), ("12:00:00Z", "12:00:00")]
)
def test_an_unreadable_value_costs_only_its_own_key(good, bad):
    state = read_state(VERSION_1.replace(good, bad), "u")

    assert state != read_state(VERSION_1, "u")
    assert (state.lifetime.counted_failures, state.attempt.succeeded) == (2, {"Worker": "0-3,7"})


def test_what_a_later_release_wrote_is_written_back_unless_we_change_that_key():
    later = json.loads(VERSION_1_WITH_RECOVERY)
    later |= {"newer": [1], "handling": {"scope": "node"}}
    later["recentRestarts"][0]["newer"] = True
    text = json.dumps(later)

    changed = replace(read_state(text, "u").with_lifetime(counted_failures=1), phase=Active())

    del later["restarting"]
    assert json.loads(encode_state(changed, over=text)) == later | {"charges": 1}


def test_of_a_later_version_only_the_number_is_read():
    assert read_state(VERSION_1.replace('"version":1', '"version":2'), "u") == JobState(2, "u")


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(st.sets(st.integers(0, 20) | st.integers(0, MAX_REPLICAS - 1)))
def test_indexes_are_read_as_they_were_written(indexes):
    assert parse_indexes(format_indexes(indexes)) == indexes


def test_indexes_are_written_as_ranges():
    assert format_indexes([7, 0, 1, 2, 9, 10]) == "0-2,7,9-10"


def test_no_text_makes_more_indexes_than_a_job_can_have():
    assert parse_indexes("0-999999999," * 10_000) == set(range(MAX_REPLICAS))


def test_a_stored_time_that_utc_cannot_express_is_still_formatted():
    text = '{"version":1,"uid":"u","retryAt":"0001-01-01T00:00:00+23:00"}'

    assert format_time(read_state(text, "u").run.retry_at) == "0001-01-01T00:00:00Z"
