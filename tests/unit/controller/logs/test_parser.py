"""The parser's rules, one at a time, on the forms of log that the corpus lacks."""

from datetime import timedelta
from pathlib import Path

import pytest

from controller.logs.errors.report import LogReport, read_log
from tests.support.failures import (
    CAUSED,
    DURING,
    ECHO,
    LIBRARY,
    START,
    STEPS,
    log,
    notice,
    traceback,
)

CORPUS = Path(__file__).parent / "corpus"
TOKEN = "hf_" + "aB3xK9" * 6


def line_of(*parts, exit_code=1):
    error = read_log(log(*parts), exit_code=exit_code).error
    return error and error.line


def class_of(*parts):
    return read_log(log(*parts), exit_code=1).error.error_class


def test_an_empty_log_says_nothing():
    assert read_log(b"", exit_code=1) == LogReport()


def test_the_time_is_that_of_the_errors_line():
    report = read_log(log("start", 5, traceback("KeyError: 1"), 3, "bye"), exit_code=1)

    assert report.logged_at == START + timedelta(seconds=5)


def test_a_program_that_exits_0_survived_what_it_went_on_after():
    assert line_of(traceback("KeyError: 1"), *STEPS, exit_code=0) is None
    assert line_of(traceback("KeyError: 1", caught=True), exit_code=0) is None
    assert line_of(*STEPS, traceback("KeyError: 1"), exit_code=0) == "KeyError: 1"


@pytest.mark.parametrize("exit_code", [1, 137, None])
@pytest.mark.parametrize(
    "error",
    [
        traceback("KeyError: 1"),
        traceback("KeyError: 1", caught=True),
        traceback("KeyError: 1", rank=0),
        "OSError: No space left on device",
    ],
)
def test_an_error_after_which_training_goes_on_is_no_cause(error, exit_code):
    assert line_of(error, *STEPS, exit_code=exit_code) is None


@pytest.mark.parametrize(
    "text",
    [
        "WARNING: CUDA out of memory",
        "Too many requests, retrying in 5 s",
        "HTTP Error 502 from the hub\nRetrying in 1s",
        "lib.py:3: UserWarning: No such file or directory",
        "Exception ignored in: <function Loader.__del__>\n" + traceback("KeyError: 1", caught=True),
        traceback("KeyboardInterrupt"),
        traceback("torch.distributed.elastic.multiprocessing.api.SignalException: got signal: 15"),
    ],
)
def test_warnings_and_requests_to_stop_are_no_errors(text):
    assert line_of(text) is None


def test_cleaning_up_is_not_going_on():
    cleanup = (20, "Saving a checkpoint at step 9", 30, "wandb: Synced 5 files", "Done")

    assert line_of(traceback("KeyError: 1", caught=True), *cleanup) == "KeyError: 1"


def test_a_logged_error_does_not_explain_a_kill():
    assert line_of(traceback("KeyError: 1", caught=True), exit_code=137) is None


def test_a_running_program_has_failed_only_if_it_says_no_more():
    error = traceback("KeyError: 1")

    assert line_of(error, exit_code=None) == "KeyError: 1"
    assert line_of(error, 1, "loading the data", exit_code=None) is None
    assert line_of("step 9 loss nan", exit_code=None) is None


@pytest.mark.parametrize("last", [(traceback(ECHO, rank=0),), (600, traceback(ECHO))])
def test_a_later_traceback_of_the_same_process_shows_that_it_survived(last):
    assert line_of(traceback("ImportError: no apex"), *last) == ECHO


def test_an_error_before_a_restart_by_torchrun_is_over():
    first_run = (traceback("KeyError: 1", rank=0), notice(1))

    assert line_of(*first_run, exit_code=None) == "KeyError: 1"
    assert line_of(*first_run, 5, "step 1", exit_code=None) is None


@pytest.mark.parametrize(
    ("first", "link", "last", "cause"),
    [
        (
            traceback("KeyError: 1", caught=True),
            CAUSED,
            "ValueError: 2",
            "KeyError: 1, which led to ValueError: 2",
        ),
        (traceback("KeyError: 1", caught=True), DURING, "ValueError: 2", "ValueError: 2"),
        (traceback("KeyError: 1", caught=True), DURING, ECHO, "KeyError: 1"),
        (traceback("KeyError: 1"), DURING, "NameError: 2", "KeyError: 1"),
        (traceback(ECHO), DURING, "NameError: 2", ECHO),
        (
            traceback("OSError: 1", caught=True, path=LIBRARY),
            CAUSED,
            "a.Refused: 2",
            "a.Refused: 2, caused by OSError: 1",
        ),
    ],
    ids=["from", "fallback", "echo-in-cleanup", "bug-in-cleanup", "victim", "translated"],
)
def test_the_cause_in_a_chain(first, link, last, cause):
    assert line_of(first, link, traceback(last)) == cause


def test_the_cause_in_an_exception_group():
    inner = [f"    | {row}" for row in traceback("KeyError: 1", caught=True).split("\n")]
    group = (
        "  + Exception Group Traceback (most recent call last):",
        '  |   File "/app/train.py", line 20, in <module>',
        "  | ExceptionGroup: unhandled errors in a TaskGroup (1 sub-exception)",
        "  +-+---------------- 1 ----------------",
    )

    assert line_of(*group, *inner) == "KeyError: 1"


@pytest.mark.parametrize("ranks", [(0, 1), (None, None)])
def test_the_cause_among_interleaved_tracebacks(ranks):
    echo = traceback(ECHO, rank=ranks[0]).split("\n")
    cause = traceback("ValueError: 1", rank=ranks[1]).split("\n")
    rows = [row for pair in zip(echo, cause, strict=True) for row in pair]

    error = read_log(log(*rows), exit_code=1).error

    assert (error.line, error.rank) == ("ValueError: 1", ranks[1])


def test_another_ranks_echo_is_not_part_of_the_message():
    echo = "[worker-0:00000] *** An error occurred in Socket closed"

    assert class_of(traceback("RuntimeError: bad luck"), echo) == "Exception"


def test_mpiruns_reports_are_not_the_program_going_on():
    reports = (CORPUS / "first/mpi-abort.launcher.5.log").read_text().splitlines()[6:]

    assert class_of("Loss is nan", *(row.partition(" ")[2] for row in reports)) == "NotFinite"


def test_open_mpis_report_of_an_exit_code():
    report = (
        "mpirun detected that one or more processes exited with non-zero status, thus causing",
        "the job to be terminated. The first process to do so was:\n",
        "  Process name: [[4711,1],3]\n  Exit code:    42",
    )

    found = read_log(log("-" * 74, *report, "-" * 74), exit_code=42)

    assert (found.error.error_class, found.error.rank, found.rank_exit_code) == ("Exit", 3, 42)
    assert found.excerpt.endswith("Exit code:    42")


@pytest.mark.parametrize("code", [999, -999])
def test_a_forged_exit_code_stays_in_range(code):
    assert read_log(log(notice(code)), exit_code=1).rank_exit_code in range(256)


def test_deepspeeds_report_of_a_signal():
    assert class_of("[ERROR] [launch.py:325] ['train.py'] exits with return code = -9") == "Killed"


def test_a_wrapper_script_passes_the_blame_to_its_child():
    wrapper = traceback(
        "subprocess.CalledProcessError: Command 'a' returned non-zero exit status 1"
    )

    assert line_of(traceback("KeyError: 1"), 5, wrapper) == "KeyError: 1"


@pytest.mark.parametrize(
    "error",
    [
        "ValueError: Graph disconnected: no value for the input",
        "KeyError: 'nan loss'",
        "ValueError: the loss is information",
    ],
)
def test_words_of_a_class_in_another_error(error):
    assert class_of(traceback(error)) == "Exception"


def test_a_traceback_whose_start_is_cut_off():
    data = log(traceback("KeyError: 1"))

    error = read_log(data[data.index(b"    main") :], exit_code=1).error

    assert (error.line, error.location) == ("KeyError: 1", "train.py:8")


def test_a_path_of_windows():
    data = log(traceback("KeyError: 1", path=r"C:\app\data.py"))

    assert read_log(data, exit_code=1).error.location == "data.py:8"


def test_a_traceback_drawn_by_rich():
    box = (
        "╭──────── Traceback (most recent call last) ────────╮",
        "│ /app/train.py:8 in <module>                       │",
        "╰───────────────────────────────────────────────────╯",
    )

    assert read_log(log(*box, "KeyError: 1"), exit_code=1).error.location == "train.py:8"


def test_the_excerpt_is_the_ranks_traceback_without_the_footer():
    error = traceback("KeyError: 1", rank=1)
    data = log("\x1b[32mstep 1\x1b[0m\x07", "[rank0]: waiting", error, notice(1))

    assert read_log(data, exit_code=1).excerpt == f"step 1\n{error}"


def test_with_no_error_the_excerpt_is_the_end():
    excerpt = read_log(log(*(f"{n} {'é' * 500}" for n in range(200))), exit_code=1).excerpt

    assert excerpt.endswith(f"\n199 {'é' * 500}")
    assert 15 * 1024 < len(excerpt.encode()) <= 16 * 1024


def test_a_huge_message_leaves_room_for_its_traceback():
    excerpt = read_log(log(traceback("ValueError: " + "7 " * 50_000)), exit_code=1).excerpt

    assert excerpt.startswith("Traceback")


@pytest.mark.parametrize("padding", [0, 170, 970, 3000])
def test_a_secret_is_masked_before_it_is_cut(padding):
    message = f"{'x' * padding} {TOKEN[:9]}\x1b[0m{TOKEN[9:]} {'x' * 980}"

    report = read_log(log(traceback(f"ValueError: {message}")), exit_code=1)

    assert "aB3" not in repr(report)


def test_a_first_line_that_lost_its_label_is_dropped():
    data = log("password=hunter2", "bye")

    assert read_log(data[data.index(b"hunter2") :], exit_code=1).excerpt == "bye"
