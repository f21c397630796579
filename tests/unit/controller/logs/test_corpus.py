"""The parser names the right cause for every log in the corpus.

A log is called FAILURE.REPLICA.CODE.log, where CODE is its container's exit code or `running`.
The answers.yaml beside it has, under FAILURE.REPLICA, null if the log shows no cause, or else:

    class  the error's class
    says   text that the error's line contains
    at     its location, if it has one
    rank   the rank, if the log shows it
    code   the rank's exit code, if a launcher reports it
    host   the start of the host's name, if mpirun gives it
"""

from pathlib import Path

import pytest
import yaml

from controller.api.error_classes import ERROR_CLASSES
from controller.logs.errors.report import read_log

CORPUS = Path(__file__).parent / "corpus"
LOGS = sorted(CORPUS.glob("*/*.log"))
ANSWERS = {
    f"{path.parent.name}/{name}": answer
    for path in CORPUS.glob("*/answers.yaml")
    for name, answer in yaml.safe_load(path.read_text()).items()
}


def name_of(path):
    return f"{path.parent.name}/{path.stem.rpartition('.')[0]}"


@pytest.mark.parametrize("path", LOGS, ids=name_of)
def test_the_cause_is_found(path):
    code = path.stem.rpartition(".")[2]
    answer = ANSWERS[name_of(path)]

    report = read_log(path.read_bytes(), exit_code=None if code == "running" else int(code))

    if answer is None:
        assert report.error is None
        return
    error = report.error
    assert error is not None
    assert (error.error_class, error.location) == (answer["class"], answer.get("at", "")), error
    assert answer["says"] in error.line
    assert (error.rank, report.rank_exit_code) == (answer.get("rank"), answer.get("code"))
    assert report.host.partition(".")[0] == answer.get("host", "")
    assert report.logged_at is not None
    if error.error_class not in ("Exit", "Killed"):
        assert answer["says"] in report.excerpt


def test_every_answer_has_its_log():
    assert sorted(ANSWERS) == sorted(map(name_of, LOGS))


def test_every_class_has_a_log():
    assert {answer["class"] for answer in ANSWERS.values() if answer} == set(ERROR_CLASSES)
