"""`trainwarden explain --log`, on files as people save them."""

import gzip
import json
import random
import subprocess
import tracemalloc
from itertools import chain, repeat

import pytest
from click.testing import CliRunner

from controller.views.saved_log import view_of_log
from tests.support.cli import COMMAND
from tests.support.failures import ECHO, STEPS, log, plain, torchrun_report, traceback
from trainwarden.cli import main

CAUSE = traceback("KeyError: 'größe'", rank=3)
CLEAN = plain("step 1", CAUSE, torchrun_report(1, rank=3))
TEXT = CLEAN.decode()
SECRET = "aB3xK9" * 7
TRAINING = plain(*(f"step {n} loss 2.{n}" for n in range(5000)))
ECHOES = plain(*(traceback(ECHO, rank=n) for n in range(4, 3000)))


def explain(*arguments, data=None):
    return CliRunner().invoke(main, ["explain", *arguments], input=data, catch_exceptions=False)


def answer(data, *flags):
    result = explain("--log", "-", "-o", "json", *flags, data=data)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_it_needs_no_kubeconfig_and_prints_these_keys(tmp_path):
    path = tmp_path / "slurm-7.out"
    path.write_bytes(CLEAN)
    env = {"HOME": str(tmp_path), "KUBECONFIG": str(tmp_path / "missing")}

    printed = subprocess.check_output([*COMMAND, "explain", "--log", path, "-o", "json"], env=env)

    assert json.loads(printed) == {
        "class": "Exception",
        "error": "KeyError: 'größe'",
        "location": "train.py:8",
        "rank": 3,
        "certain": True,
        "retryHelps": False,
        "advice": "Fix the code at that line, or the input that it got.",
        "excerpt": f"step 1\n{CAUSE}",
    }


def test_the_text_names_the_error_and_what_to_do():
    lines = explain("--log", "-", data=plain(traceback(ECHO, rank=2))).stdout.splitlines()

    assert lines[:3] == [
        "PeerLost in rank 2 at train.py:8",
        f"  {ECHO}",
        "  This is likely only the effect of another rank's failure.",
    ]
    assert {"Next", "  A retry may help.", f"  | [rank2]: {ECHO}"} <= set(lines)


SAVED = {
    "kubelet": log(TEXT.rstrip()),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "powershell": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": f"\ufeff{TEXT}".encode("utf-16-be"),
    "gzip": gzip.compress(CLEAN[:100]) + gzip.compress(CLEAN[100:]),
    "gzip-of-utf-16": gzip.compress(TEXT.encode("utf-16")),
    "colours": "".join(f"\x1b[1;31m{row}\x1b[0m\n" for row in TEXT.splitlines()).encode(),
    "redrawn": b"step 0\r" * 5000 + CLEAN,
    "truncated-in-place": b"\0" * 100_000 + b"\r" + CLEAN,
    "no-last-newline": CLEAN.rstrip(),
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_a_file_as_it_was_saved_gives_the_answer_of_a_clean_one(data):
    found, clean = answer(data), answer(CLEAN)

    assert found == clean


def test_junk_around_the_error_changes_nothing():
    junk = random.Random(1).randbytes(3000)

    assert answer(junk + b"\n" + CLEAN + junk)["error"] == "KeyError: 'größe'"


@pytest.mark.parametrize(
    ("data", "flags", "advice"),
    [
        (b"", [], "is empty"),
        (random.Random(1).randbytes(3000), [], "not text"),
        (plain(*STEPS), [], "logs of its other ranks"),
        (plain(*STEPS), ["--exit-code=-9"], "Signal 9"),
        (plain(traceback("KeyError: 1"), *STEPS), ["--exit-code=0"], "exited with 0"),
        (plain("ls: /opt/a: No such file or directory", "Training completed"), [], "no error"),
    ],
    ids=["empty", "binary", "steps", "killed", "survived", "succeeded"],
)
def test_without_an_error_the_class_is_null_and_the_advice_says_why(data, flags, advice):
    found = answer(data, *flags)

    assert (found["class"], found["certain"], found["retryHelps"]) == (None, False, None)
    assert advice in found["advice"]
    assert explain("--log", "-", *flags, data=data).stdout.startswith("No error found")


def test_a_file_that_cannot_be_read_is_named_with_the_cause(tmp_path):
    (tmp_path / "cut.gz").write_bytes(gzip.compress(CLEAN)[:-20])
    causes = {"": "Is a directory", "missing\x1b[2J": "No such file", "cut.gz": "cut off"}

    for name, cause in causes.items():
        result = explain("--log", str(tmp_path / name))
        assert (result.exit_code, cause in result.stderr) == (3, True), result.stderr
        assert "\x1b" not in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [[], ["job", "--log", "-"], ["job", "--exit-code=1"], ["--log=-", "--exit-code=256"]],
)
def test_a_bad_command_line(arguments):
    assert explain(*arguments).exit_code == 2


@pytest.mark.parametrize("padding", [0, 2950, 5950, 50_000])
@pytest.mark.parametrize("flags", [[], ["-ojson"]])
def test_output_has_no_secret_and_cannot_drive_the_terminal(padding, flags):
    words = "\x1b]0;title\x07\x9b2J\u202e " + "x " * (padding // 2) + f"password={SECRET} "
    data = plain(f"--token {SECRET}", traceback(f"ValueError: {words}{'y ' * 1490}"))

    printed = explain("--log", "-", *flags, data=data).stdout

    assert "ValueError" in printed
    assert SECRET[:6] not in printed
    assert printed.replace("\n", "").isprintable()


LARGE = {
    "followed-by-echoes": [TRAINING, plain(CAUSE), ECHOES],
    "among-echoes": [TRAINING, ECHOES, plain(CAUSE), ECHOES],
    "after-a-survived-error": [plain(traceback("OSError: 1")), TRAINING, plain(CAUSE), ECHOES],
    "after-a-survived-one-like-it": [
        *(plain(traceback("KeyError: 'größe'", caught=True, path="/app/a.py")), TRAINING),
        *(plain(CAUSE), ECHOES),
    ],
}


@pytest.mark.parametrize("chunks", LARGE.values(), ids=LARGE)
def test_the_cause_is_found_anywhere_in_a_large_log(chunks):
    found = view_of_log(chunks, 1)

    assert (found.error, found.location, found.rank) == ("KeyError: 'größe'", "train.py:8", 3)


def test_an_early_error_that_a_large_log_survived_is_no_cause():
    early = plain(traceback("KeyError: 1"))

    assert view_of_log([early, TRAINING], 1).error_class is None
    assert view_of_log([early, TRAINING, ECHOES], 1).error_class == "PeerLost"


@pytest.mark.parametrize("chunk", [TRAINING, b"x" * 100_000], ids=["lines", "one-line"])
def test_memory_does_not_follow_the_size_of_the_log(chunk):
    tracemalloc.start()
    try:
        found = view_of_log(chain(repeat(chunk, 100), [b"\n", CLEAN]), 1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert found.rank == 3
    assert peak < 100 * len(chunk) / 2
