import json
import logging
import threading

import pytest
from freezegun import freeze_time

from controller.runtime import logs

log = logging.getLogger("test")
HOSTILE = 'a"\n2030-01-01T00:00:00.000Z ERROR forged\r\x1b[2J\x9b\u2028\u202e\ud800'


@pytest.fixture(autouse=True)
def restore_logging(monkeypatch):
    root, level = logging.getLogger(), logging.getLogger().level
    monkeypatch.setattr(root, "handlers", [])
    monkeypatch.setattr(threading, "excepthook", threading.excepthook)
    yield
    root.setLevel(level)
    logging.captureWarnings(False)


@freeze_time("2030-01-01")
def test_text_has_the_fields_of_the_block_and_of_the_call(capsys):
    logs.configure("text", "info")
    with logs.fields(job="team/a"), logs.fields(kind="MPIJob"):
        log.info("Created", extra={"pod": "a-0", "why": "two words"})
    log.debug("Hidden")
    log.warning("Outside")
    assert capsys.readouterr().err.splitlines() == [
        '2030-01-01T00:00:00.000Z INFO    Created job=team/a kind=MPIJob pod=a-0 why="two words"',
        "2030-01-01T00:00:00.000Z WARNING Outside",
    ]


def test_nothing_forges_a_text_record_or_steers_the_terminal(capsys):
    logs.configure("text", "info")
    log.error("Failed: %s", HOSTILE, extra={"why": HOSTILE}, exc_info=ValueError(HOSTILE))
    first, *trace = capsys.readouterr().err.removesuffix("\n").split("\n")
    assert all(line.isprintable() for line in (first, *trace))
    assert trace and all(line.startswith("    | ") for line in trace)


def test_json_keeps_values_whole_and_its_own_keys_true(capsys):
    logs.configure("json", "info")
    with logs.fields(job=HOSTILE):
        log.info("Created", extra={"level": "fatal", "pods": 3, "error": ValueError("no")})
    log.info("Odd", extra={"loss": float("nan")})
    output = capsys.readouterr().err
    entry, odd = map(json.loads, output.splitlines())
    assert output.isascii() and odd["loss"] == "nan"
    assert (entry["msg"], entry["level"], entry["field.level"]) == ("Created", "info", "fatal")
    assert (entry["job"], entry["pods"], entry["error"]) == (HOSTILE, 3, "no")


def test_a_dying_thread_is_logged_with_its_trace_and_no_other_threads_fields(capsys):
    logs.configure("json", "info")
    with logs.fields(job="team/a"):
        thread = threading.Thread(target=lambda: 1 / 0, name="worker")
        thread.start()
        thread.join()
    entry = json.loads(capsys.readouterr().err)
    assert entry["thread_name"] == "worker" and "job" not in entry
    assert entry["trace"].startswith("Traceback") and "ZeroDivisionError" in entry["trace"]


def test_debug_does_not_switch_on_the_logs_of_libraries(capsys):
    logs.configure("text", "debug")
    logging.getLogger("urllib3.connectionpool").debug("Starting a connection")
    assert capsys.readouterr().err == ""
