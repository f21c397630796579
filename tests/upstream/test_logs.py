"""The logs in `cases/logs` get the answers in its expected.json. This needs no cluster."""

import json

import pytest
from click.testing import CliRunner

from controller.logs.errors.report import read_log
from tests.support.tiers import cannot_run
from tests.support.upstream import FOLDER
from trainwarden.cli import main

CASES = FOLDER.parent / "cases" / "logs"
# Where expected.json allows any class, since none fitted when it was written.
CLASSES = {
    "download-reset": "ServiceError",
    "fabric-port-error": "FabricFault",
    "mpirun-ssh": "WorkersUnreachable",
    "nccl-last-error-setup": "NcclSetup",
    "object-store-503": "ServiceError",
    "port-taken": "PortInUse",
    "ray-node-died": "ActorLost",
}


@pytest.fixture(scope="module")
def expected():
    if not CASES.is_dir():
        cannot_run("upstream", f"{CASES} does not hold the logs")
    return json.loads((CASES / "expected.json").read_text())


def explained(data, *flags):
    arguments = ["explain", "--log", "-", "-o", "json", *flags]
    return json.loads(
        CliRunner().invoke(main, arguments, input=data, catch_exceptions=False).stdout
    )


def test_every_answer_has_its_log(expected):
    assert set(expected) == {path.stem for path in CASES.glob("*.log")} >= set(CLASSES)


@pytest.mark.parametrize("path", sorted(CASES.glob("*.log")), ids=lambda path: path.stem)
def test_a_log_gets_its_answer(expected, path):
    answer, data = expected[path.stem], path.read_bytes()
    undated = b"".join(line.partition(b"Z ")[2] for line in data.splitlines(keepends=True))

    found = explained(data, f"--exit-code={answer['exit_code']}")
    stored = read_log(data, exit_code=answer["exit_code"]).error

    assert found["class"] in (answer["classes"] or [CLASSES[path.stem]])
    assert stored.error_class == found["class"]
    for text in (found["error"], stored.line):
        assert any(words in text for words in answer["contains"]), text
    assert found["certain"] == (answer["group"] != "echo")
    assert found["retryHelps"] or answer["group"] not in ("transient", "echo")
    assert ("Fix the code" in found["advice"]) == (found["class"] == "Exception")
    assert not any(secret in repr((found, stored)) for secret in answer.get("must_not_show", ()))
    assert explained(undated) == found
