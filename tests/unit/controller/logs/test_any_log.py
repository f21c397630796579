"""Whatever a log holds, the parser answers, and its answer is printable and bounded."""

from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from controller.api.error_classes import ERROR_CLASSES
from controller.logs.errors.report import read_log
from controller.logs.lines import MAX_BYTES, MAX_LINES, split_lines

LOGS = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("corpus/*/*.log"))]
LINES = sorted({line for log in LOGS for line in log.splitlines(keepends=True)})
STAMP = b"2026-01-05T10:00:00.000000000Z "
# Each begins something that a pattern then has to follow.
OPENERS = [
    *(b"a", b"1", b" ", b"\r", b"\xff", "😀".encode(), b"\x1b[", b"\x1b]", b"a.", b"[", b"[a:1"),
    *(b"://", b"://a:", b"token=", b"token=<", b'secret="', b"eyJ", b"sk-", b"wandb key "),
    *(b"bearer ", b"-----BEGIN PRIVATE KEY-----", b"-----END PRIVATE KEY-----", b"gloo "),
    *(b'  File "a", line 1\nKeyError: 1\n', b"terminate called \n", b"MPI_ABORT was invoked\n"),
    b"Traceback (most recent call last):",
    *(b"0: ", b"[00:01<", b"KeyError", b'a1 File "a", line 1\n', b"NCCL error\nLast error:\n"),
]

quick = settings(derandomize=True, database=None, deadline=None, phases=[Phase.generate])
exit_codes = st.sampled_from([None, 0, 1, 2, 134, 137, -1])


def check(data, exit_code):
    report = read_log(data, exit_code=exit_code)
    assert len(report.excerpt.encode()) <= 16 * 1024
    assert report.excerpt.replace("\n", "").isprintable()
    assert len(report.host) <= 253
    assert report.rank_exit_code is None or 0 <= report.rank_exit_code <= 255
    assert report.logged_at is None or report.logged_at.tzinfo
    if error := report.error:
        assert error.error_class in ERROR_CLASSES
        assert 0 < len(error.line) <= 200
        assert len(error.location) <= 80
        assert (error.line + error.location).isprintable()
        assert error.rank is None or 0 <= error.rank < 2**31


@quick
@given(st.binary(), exit_codes)
def test_any_bytes(data, exit_code):
    check(data, exit_code)


@quick
@given(st.lists(st.sampled_from(LINES) | st.binary(max_size=8), max_size=60), exit_codes)
def test_real_lines_in_any_order(lines, exit_code):
    check(b"".join(lines), exit_code)


@quick
@given(st.data(), exit_codes)
def test_a_real_log_with_any_part_replaced(data, exit_code):
    log = LOGS[data.draw(st.integers(0, len(LOGS) - 1))]
    start = data.draw(st.integers(0, len(log)))
    end = data.draw(st.integers(start, len(log)))
    piece = data.draw(st.sampled_from(OPENERS)) * data.draw(st.sampled_from([0, 1, 5000]))

    check(log[:start] + piece + log[end:], exit_code)
    check(log[start:end], exit_code)


@pytest.mark.parametrize("opener", OPENERS)
def test_the_largest_log_of_one_repeated_piece(opener):
    """A pattern that took quadratic time would run into the test's timeout."""
    check(STAMP + b"ValueError: " + opener * ((MAX_BYTES - 100) // len(opener)), 1)


def test_only_the_end_of_an_oversized_log_is_read():
    assert len(split_lines(b"\n" * MAX_BYTES)) == MAX_LINES
    assert [len(line.full_text) for line in split_lines(b"a" * 4 * MAX_BYTES)] == [MAX_BYTES]
