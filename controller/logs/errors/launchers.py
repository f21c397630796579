"""Reads what torchrun, mpirun, srun and their like report about the ranks that failed."""

import signal
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import msgspec

from controller.logs.lines import LogLine, is_progress, lazy_regex

_TORCHRUN_NOTICE = lazy_regex(r"failed \(exitcode: (-?\d{1,3})\) local_rank: \d{1,7} \(pid: (\d++)")
# The process that logs a line of torchrun's.
_TORCHRUN_AGENT = lazy_regex(r"E\d{4} [\d:.]{8,20} (\d{1,20}) ")
_TORCHRUN_STOPS = lazy_regex(r"Sending process (\d{1,10}) closing signal")
_TORCHRUN_SUMMARY = "errors.ChildFailedError:"
_TORCHRUN_RANK = lazy_regex(r" {0,4}rank *: (\d{1,7}) \(local_rank")
_TORCHRUN_CODE = lazy_regex(r" {0,4}exitcode *: (-?\d{1,3}) \(pid: (\d++)")
_SPAWN = lazy_regex(
    r"Exception: process \d{1,7} terminated with (?:exit code (\d{1,3})|signal (\w++))"
)
_DEEPSPEED = lazy_regex(r"\] exits with return code = (-?\d{1,3})")
_SRUN = lazy_regex(
    r"srun: error: \S{1,300}+ tasks? [\d,-]{1,300}+: "
    r"(?:Exited with exit code (\d{1,3})|(Killed|Aborted|Segmentation|Bus|Illegal|Floating))"
)
# srun names a signal by its description.
_SRUN_SIGNALS = {
    "Illegal": 4,
    "Aborted": 6,
    "Bus": 7,
    "Floating": 8,
    "Killed": 9,
    "Segmentation": 11,
}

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
    by_launcher = _torchrun_exits(lines) or _mpi_exits(lines) or list(_other_exits(lines))
    return by_launcher or _srun_exits(lines)


def last_run(lines: Sequence[LogLine]) -> Sequence[LogLine]:
    """The lines since torchrun or a shell loop last started the ranks again, numbered from 0."""
    notices = [line for line in lines if _TORCHRUN_NOTICE().search(line.text)]
    others = (line for line in lines if _MPI_START().match(line.text) or _SRUN().match(line.text))
    reports = sorted([*notices, *others], key=lambda line: line.number)
    if not reports:
        return lines
    steps = [line for line in lines[reports[0].number :] if is_progress(line)]
    earlier = _before_restarts(lines, notices)
    if steps and steps[-1].at:
        earlier += [line for line in reports if steps[-1].seconds_after(line) > _RESTART_SECONDS]
    elif sum(step.number > reports[-1].number for step in steps) > 1:
        # Without times, steps between two reports may be those of another node.
        earlier.append(reports[-1])
    if not earlier:
        return lines
    rest = lines[max(line.number for line in earlier) + 1 :]
    return [msgspec.structs.replace(line, number=number) for number, line in enumerate(rest)]


def _before_restarts(lines: Sequence[LogLine], notices: Sequence[LogLine]) -> list[LogLine]:
    """The notices after which torchrun started its ranks again.

    It prints one each time that they fail, and a summary only when it gives up. A log that several
    nodes share has a notice and a summary from each.
    """
    summaries = Counter(line.label for line in lines if line.text.endswith(_TORCHRUN_SUMMARY))
    by_agent = defaultdict(list)
    for line in notices:
        agent = _TORCHRUN_AGENT().match(line.text)
        by_agent[line.label, agent and agent[1]].append(line)
    return [
        line for (label, _), own in by_agent.items() for line in own[: -max(1, summaries[label])]
    ]


def footer_lines(lines: Sequence[LogLine]) -> set[int]:
    """The numbers of the lines in torchrun's summary and in mpirun's reports of an exit."""
    numbers: set[int] = set()
    # A summary stands between two rules. This has how many are still to come, by label.
    rules: Counter[str] = Counter()
    for line in lines:
        if line.text.endswith(_TORCHRUN_SUMMARY):
            rules[line.label] = 2
        elif rules[line.label] and not line.tag:
            numbers.add(line.number)
            rules[line.label] -= line.text.startswith("=====")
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
    # By the label of each summary that is inside a traceback.
    inside: set[str] = set()
    ranks: dict[str, int] = {}
    for line in lines:
        if found := _TORCHRUN_RANK().match(line.text):
            ranks[line.label] = int(found[1])
        if line.text.startswith("  traceback : Traceback"):
            inside.add(line.label)
        elif line.text.startswith(("[", "-----", "=====")):
            inside.discard(line.label)
        if line.label in inside and not line.tag:
            indent = line.text[:2] if line.text.startswith("  ") else ""
            text, prefix = line.text[len(indent) :], line.prefix + indent
            yield msgspec.structs.replace(
                line, text=text, prefix=prefix, rank=ranks.get(line.label)
            )


def _exit(line: LogLine, code: int, rank: int | None = None, host: str = "") -> RankExit:
    return RankExit(line, 128 + -code % 128 if code < 0 else code % 256, code < 0, rank, host)


def _torchrun_exits(lines: Sequence[LogLine]) -> list[RankExit]:
    """A log that several nodes share has a report from each. The first comes first."""
    stopped: set[tuple[str, str]] = set()
    ranks: dict[str, int] = {}
    # These are by label and process ID.
    notices: dict[tuple[str, str], RankExit] = {}
    listed: dict[tuple[str, str], RankExit] = {}
    # For each label, the line that begins its latest report, and the last rank in its summary.
    starts: dict[str, LogLine] = {}
    last_listed: dict[str, tuple[str, str]] = {}
    for line in lines:
        if found := _TORCHRUN_STOPS().search(line.text):
            stopped.add((line.label, found[1]))
        elif found := _TORCHRUN_NOTICE().search(line.text):
            notices.setdefault((line.label, found[2]), _exit(line, int(found[1])))
            starts[line.label] = line
        elif found := _TORCHRUN_RANK().match(line.text):
            ranks[line.label] = int(found[1])
        elif found := _TORCHRUN_CODE().match(line.text):
            process = last_listed[line.label] = line.label, found[2]
            start = notices[process].line if process in notices else starts.get(line.label, line)
            listed.setdefault(process, _exit(start, int(found[1]), ranks.get(line.label)))
    # A summary ends with the rank that it calls the root cause.
    blamed = [*last_listed.values(), *notices] if len(notices) < 2 else notices
    exits = {process: listed.get(process) or notices[process] for process in (*blamed, *listed)}
    failed = [e for process, e in exits.items() if not (process in stopped and e.is_signal)]
    return failed or list(notices.values())


def _srun_exits(lines: Sequence[LogLine]) -> list[RankExit]:
    """The first failed task only, since srun may then kill the others. A task may not be a rank."""
    for line in lines:
        if found := _SRUN().match(line.text):
            return [_exit(line, int(found[1]) if found[1] else -_SRUN_SIGNALS[found[2]])]
    return []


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
