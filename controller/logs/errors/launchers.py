"""Reads what torchrun, mpirun and their like report about the ranks that failed."""

import signal
from collections.abc import Iterator, Sequence

import msgspec

from controller.logs.lines import LogLine, is_progress, lazy_regex

_TORCHRUN_NOTICE = lazy_regex(r"failed \(exitcode: (-?\d{1,3})\) local_rank: \d{1,7} \(pid: (\d++)")
_TORCHRUN_STOPS = lazy_regex(r"Sending process (\d{1,10}) closing signal")
_TORCHRUN_RANK = lazy_regex(r"  rank +: (\d{1,7}) ")
_TORCHRUN_CODE = lazy_regex(r"  exitcode +: (-?\d{1,3}) \(pid: (\d++)")
_SPAWN = lazy_regex(
    r"ProcessExitedException: process \d{1,7} terminated with (?:exit code (\d{1,3})|signal (\w++))"
)
_DEEPSPEED = lazy_regex(r"\] exits with return code = (-?\d{1,3})")

_MPI_START = lazy_regex(
    r"(?:prterun|mpirun|mpiexec|orterun)\S{0,20} (?:noticed|detected|has exited)"
    r"|MPI_ABORT was invoked|= +BAD TERMINATION|Abort\(\d{1,10}\) on node .{0,60}MPI_Abort"
)
_MPI_RANK = lazy_regex(r"(?i:rank) (\d{1,7})\b|Process name: \[\S{1,300},(\d{1,7})\]")
_MPI_HOST = lazy_regex(r"(?:PID \d{1,10} on node|RUNNING AT) ([\w.-]{1,253})")
# MPICH reports a signal as if it were an exit code. 9 is far more often the signal.
_MPI_SIGNAL = lazy_regex(r"(?:on signal|BY SIGNAL:|EXIT CODE:(?= 9\b)) (\d{1,2})\b")
_MPI_CODE = lazy_regex(r"(?i:exit code: |errorcode:? |^Abort\()(-?\d{1,10})")
_MPI_LINES = 16

# A step this long after a launcher's report of a failure belongs to a new run.
_RESTART_SECONDS = 1


class RankExit(msgspec.Struct, frozen=True):
    """A rank that failed by itself, and was not stopped by its launcher."""

    line: LogLine
    # Signal N is 128 + N.
    code: int | None = None
    is_signal: bool = False
    rank: int | None = None
    host: str = ""
    # How many lines the report takes, from `line` on.
    length: int = 1

    @property
    def statement(self) -> str:
        if self.code is None:
            return "exited before it had finished"
        if not self.is_signal:
            return f"exited with code {self.code}"
        number = self.code - 128
        names = {each.value: f" ({each.name})" for each in signal.Signals}
        return f"killed by signal {number}{names.get(number, '')}"


def read_exits(lines: Sequence[LogLine]) -> list[RankExit]:
    """The failed ranks, beginning with the one that the launcher blames."""
    return _torchrun_exits(lines) or _mpi_exits(lines) or list(_other_exits(lines))


def last_run(lines: Sequence[LogLine]) -> Sequence[LogLine]:
    """The lines since torchrun or a shell loop last started the ranks again, numbered from 0."""
    last_step = next((line for line in reversed(lines) if is_progress(line)), None)
    notices = [line for line in lines if _TORCHRUN_NOTICE().search(line.text)]
    reports = [*notices, *(line for line in lines if _MPI_START().match(line.text))]
    # torchrun prints one notice each time that its ranks fail.
    earlier = notices[:-1] + [
        line for line in reports if last_step and last_step.seconds_after(line) > _RESTART_SECONDS
    ]
    if not earlier:
        return lines
    rest = lines[max(line.number for line in earlier) + 1 :]
    return [msgspec.structs.replace(line, number=number) for number, line in enumerate(rest)]


def footer_lines(lines: Sequence[LogLine]) -> set[int]:
    """The numbers of the lines in torchrun's summary and in mpirun's reports of an exit."""
    numbers: set[int] = set()
    rules = 2
    for line in lines:
        if line.text.endswith("errors.ChildFailedError:"):
            rules = 0
        elif rules < 2:
            numbers.add(line.number)
            rules += line.text.startswith("=====")
        elif _MPI_START().match(line.text):
            numbers.update(each.number for each in _mpi_report(lines, line))
    return numbers


def final_report_end(lines: Sequence[LogLine]) -> int | None:
    """The number of the last line of a launcher's last report that it has given up."""
    of_deepspeed = (line.number for line in lines if _DEEPSPEED().search(line.text))
    return max((*footer_lines(lines), *of_deepspeed), default=None)


def quoted_tracebacks(lines: Sequence[LogLine]) -> Iterator[LogLine]:
    """The tracebacks in torchrun's summary, as their ranks would have printed them.

    torchrun quotes them if the script uses @record, even when the ranks' output went to a file.
    """
    rank, is_inside = None, False
    for line in lines:
        if found := _TORCHRUN_RANK().match(line.text):
            rank = int(found[1])
        is_start = line.text.startswith("  traceback : Traceback")
        is_inside = is_start or (is_inside and not line.text.startswith(("[", "-----", "=====")))
        if is_inside:
            yield msgspec.structs.replace(line, text=line.text[2:], prefix="  ", rank=rank)


def _exit(line: LogLine, code: int, rank: int | None = None, host: str = "") -> RankExit:
    return RankExit(line, 128 + -code % 128 if code < 0 else code % 256, code < 0, rank, host)


def _torchrun_exits(lines: Sequence[LogLine]) -> list[RankExit]:
    stopped, notice, rank = set(), None, None
    summary: list[tuple[str, RankExit]] = []
    for line in lines:
        if found := _TORCHRUN_STOPS().search(line.text):
            stopped.add(found[1])
        elif found := _TORCHRUN_NOTICE().search(line.text):
            notice, summary = _exit(line, int(found[1])), []
        elif found := _TORCHRUN_RANK().match(line.text):
            rank = int(found[1])
        elif found := _TORCHRUN_CODE().match(line.text):
            summary.append((found[2], _exit(notice.line if notice else line, int(found[1]), rank)))
    # The summary ends with the rank that it calls the root cause.
    ordered = summary[-1:] + summary[:-1]
    failed = [each for pid, each in ordered if not (pid in stopped and each.is_signal)]
    return failed or ([notice] if notice else [])


def _mpi_exits(lines: Sequence[LogLine]) -> list[RankExit]:
    """The first failed rank only. mpirun may report it twice, as an abort and as an exit."""
    exits = [_mpi_exit(lines, line) for line in lines if _MPI_START().match(line.text)]
    if not exits:
        return []
    alike = [each for each in exits if each.rank == exits[0].rank]
    first = next((each for each in alike if each.code is not None), exits[0])
    host = next((each.host for each in alike if each.host), "")
    return [msgspec.structs.replace(first, host=host, length=len(_mpi_report(lines, first.line)))]


def _mpi_report(lines: Sequence[LogLine], first: LogLine) -> Sequence[LogLine]:
    """From `first` to the rule under the report. MPICH's report of an abort is one line."""
    block = lines[first.number : first.number + _MPI_LINES]
    rules = (index for index, line in enumerate(block) if line.text.startswith(("-----", "=====")))
    return block[: next(rules, 1)]


def _mpi_exit(lines: Sequence[LogLine], first: LogLine) -> RankExit:
    # Open MPI wraps its sentences wherever they reach the margin.
    text = " ".join(word for line in _mpi_report(lines, first) for word in line.text.split())
    named, place = _MPI_RANK().search(text), _MPI_HOST().search(text)
    rank = int(named[1] or named[2]) if named else None
    host = place[1] if place else ""
    if found := _MPI_SIGNAL().search(text):
        return _exit(first, -int(found[1]), rank, host)
    if found := _MPI_CODE().search(text):
        return _exit(first, int(found[1]) % 256, rank, host)
    return RankExit(first, rank=rank, host=host)


def _other_exits(lines: Sequence[LogLine]) -> Iterator[RankExit]:
    for line in lines:
        if found := _DEEPSPEED().search(line.text):
            yield _exit(line, int(found[1]))
        elif found := _SPAWN().search(line.text):
            if found[1]:
                yield _exit(line, int(found[1]))
            elif found[2] in signal.Signals.__members__:
                yield _exit(line, -signal.Signals[found[2]])
