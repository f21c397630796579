"""We do what Kubeflow's operators were recorded doing, but for the documented differences."""

import pytest

from tests.support import recordings
from tests.support.jobs import ROOT
from tests.support.known_differences import KNOWN, expected_of
from tests.support.lifecycle import wait_for_pass
from tests.support.recordings import Replay, differences
from tests.support.tiers import cannot_run
from tests.support.waiting import eventually

# Each file's version of MPIJob and gang scheduler. This order changes the CRDs only once.
FILES = {
    "children": ("v2beta1", ""),
    "children-volcano": ("v2beta1", "volcano"),
    "children-coscheduling": ("v2beta1", "coscheduling"),
    "endings": ("v2beta1", ""),
    "children-mpijob-v1": ("v1", ""),
    "endings-mpijob-v1": ("v1", ""),
}


@pytest.fixture(autouse=True)
def recordings_exist():
    if not recordings.FOLDER.is_dir():
        cannot_run("upstream", f"{recordings.FOLDER} does not hold the operators' recordings")


@pytest.mark.parametrize("file", FILES)
def test_each_job_differs_from_its_recording_only_as_documented(
    cluster, crds, api, start_controller, file
):
    mpijob, gang_scheduler = FILES[file]
    crds.use("ours", mpijob)
    # On a busy machine, a pod that is merely slow must not show as Blocked.
    controller = start_controller(f"--gang-scheduler-name={gang_scheduler}", "--blocked-after=1h")
    recorded = recordings.read(file)
    expected = {name: expected_of(recording) for name, recording in recorded.items()}
    replay = Replay(cluster, api, recorded)

    def as_expected():
        lines = differences(expected, replay.results())
        assert not lines, "\n".join(["", *lines])
        return True

    replay.submit()
    if gang_scheduler == "volcano":
        replay.admit_gangs()
    if file.startswith("endings"):
        replay.act()
        # Many jobs end as they began, so they would match before the controller saw the action.
        wait_for_pass(api, controller)
    eventually(as_expected, timeout=120, interval=1)


def test_every_file_is_replayed():
    assert {path.stem for path in recordings.FOLDER.glob("*.jsonl")} == set(FILES)


def test_each_known_difference_is_in_the_docs():
    page = (ROOT / "docs/reference/kubeflow-differences.md").read_text()
    assert [words for words in KNOWN.values() if words not in page] == []


def test_each_known_difference_still_occurs():
    """The replay shows that we do what the whole list says. So one occurs if the list needs it."""
    every = [each for file in FILES for each in recordings.read(file).values()]
    pairs = [(recording, expected_of(recording)) for recording in every]

    def is_needed(difference):
        others = [each for each in KNOWN if each is not difference]
        return any(expected_of(recording, others) != expected for recording, expected in pairs)

    assert [words for difference, words in KNOWN.items() if not is_needed(difference)] == []
