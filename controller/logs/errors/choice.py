"""Chooses, among the errors that a program did not survive, the one that ended it."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from controller.api.cause import KILLED, SIGKILL_CODE
from controller.logs.errors.launchers import RankExit
from controller.logs.errors.logged_error import LED_TO, Certainty, LoggedError
from controller.logs.errors.survival import CLEANUP_LINES, Activity, is_common

_ABORTED, _TERMINATED = 134, 143
# The codes that follow an uncaught exception in Python and in C++, and an abort in MPI.
_EXCEPTION_CODES = (1, _ABORTED, None)
# How long before a crash the error that led to it may have been logged.
_LEAD_SECONDS = 30
# After a fault of the hardware, ranks wait for their process group's timeout of up to 30 minutes.
_HARDWARE, _HARDWARE_SECONDS = ("GpuFault", "FabricFault"), 1900
# A scheduler's word on why it ended the job.
_STOPS = ("TimeLimit", "Terminated")
_VERDICTS = (*_STOPS, "OutOfMemory")

_OF_A_DEVICE = ("GpuFault", "GpuAssertion", "GpuIncompatible", "GpuOutOfMemory")
_OF_NCCL = (*_OF_A_DEVICE, "FabricFault", "SharedMemoryFull", "GpuKernelError", "NcclSetup")
# A call often fails with a bare status, after a library has logged the reason by itself. By the
# class of the status, these are the classes of such reasons, the most telling first.
_REASONS: Mapping[str, tuple[str, ...]] = {
    "GpuKernelError": _OF_A_DEVICE,
    "GpuAssertion": ("GpuAssertion",),
    # After a kernel's assertion, cuBLAS fails to create its handle, and calls that an allocation.
    "GpuOutOfMemory": ("GpuAssertion",),
    "GpuUnavailable": ("GpuFault", "GpuIncompatible"),
    "CudaSetup": _OF_A_DEVICE,
    "NcclSetup": (*_OF_NCCL, "GpuUnavailable"),
    "NetworkError": (*_OF_NCCL, "NetworkError"),
    "CollectiveTimeout": (*_OF_A_DEVICE, "FabricFault", "GpuKernelError", "NetworkError"),
    "PeerLost": (*_OF_A_DEVICE, "FabricFault", "WorkersUnreachable", "NetworkError"),
    "WorkersUnreachable": ("WorkersUnreachable", "FileNotFound", "ImportError"),
    "StorageError": ("DiskFull",),
    "CheckpointWriteFailed": ("DiskFull", "StorageError"),
    "Exception": ("GpuFault", "GpuAssertion"),
}


def choose(
    errors: Sequence[LoggedError], exits: Sequence[RankExit], activity: Activity
) -> LoggedError | None:
    """`errors` are in the order printed."""
    # Whatever is raised after a scheduler's stop follows from that.
    stop = next((each.last for each in errors if each.error_class in _STOPS), None)
    errors = [each for each in errors if stop is None or each.first <= stop]
    error = _ending(errors, exits, activity)
    return error and _with_reason(error, errors)


def exit_of(
    error: LoggedError, errors: Sequence[LoggedError], exits: Sequence[RankExit]
) -> RankExit | None:
    """The launcher's report of the rank that had this error."""
    # A launcher names the rank whose end it saw first, which may be one that only lost its peer.
    secondary = [each for each in errors if each.is_secondary and each.certainty is Certainty.FATAL]
    for rank_exit in exits:
        if error.rank is not None and rank_exit.rank is not None:
            if error.rank == rank_exit.rank:
                return rank_exit
        elif _is_same_host(error, rank_exit) and (
            error.is_secondary or not any(_is_by(each, rank_exit) for each in secondary)
        ):
            return rank_exit
    return None


def _ending(
    errors: Sequence[LoggedError], exits: Sequence[RankExit], activity: Activity
) -> LoggedError | None:
    ended = [each for each in errors if each.has_ended]
    logged = [each for each in errors if not each.has_ended]
    if causes := [each for each in ended if not (each.is_secondary or each.is_vague)]:
        return _first_of_last_failure(causes, logged, bool(exits), activity)
    secondary = [each for each in ended if each.is_secondary]
    # A parent that reports its child's failure says less than anything else in the log.
    parents = [e for e in ended if e.is_vague and e.error_class in ("Exception", "Exit")]
    deaths = [e for e in ended if e.is_vague and e.error_class not in ("Exception", "Exit")]
    if deaths:
        lead = _lead_to(deaths[0], errors) or deaths[0]
        if not lead.is_secondary:
            return lead
        secondary = secondary or [lead]
    # A rank that failed without printing why comes before those that only lost their peer.
    if silent := next((each for each in exits if _is_silent(each, exits, secondary)), None):
        own = [each for each in logged if _fits(each, silent)]
        return _likeliest_handled(own) or next(iter(parents[: silent.code == 1]), _of_exit(silent))
    if secondary:
        return _of_another_rank(secondary[0], logged, bool(exits), activity) or secondary[0]
    handled = _likeliest_handled(logged)
    if parents and (handled is None or handled.is_vague):
        return parents[0]
    return handled


def _first_of_last_failure(
    causes: Sequence[LoggedError],
    logged: Sequence[LoggedError],
    has_launcher: bool,
    activity: Activity,
) -> LoggedError:
    """One failure's first error is its cause, but a log may hold several failures."""
    chosen = causes[0]
    for later in causes[1:]:
        if _supersedes(later, chosen, has_launcher, activity):
            chosen = later
    if chosen.is_exception or chosen.error_class in _VERDICTS:
        return chosen
    # A process often aborts on its way out, just after a handler has printed the exception.
    above = (
        each
        for each in logged
        if each.is_exception and not (each.is_secondary or each.is_vague)
        if each.last < chosen.first and not activity.between(each, chosen).lines
        if chosen.line.seconds_after(each.line) < _LEAD_SECONDS
    )
    return next(above, chosen)


def _supersedes(
    later: LoggedError, earlier: LoggedError, has_launcher: bool, activity: Activity
) -> bool:
    gap = activity.between(earlier, later)
    # Where ranks write at once, an exception's name may be parted from its message.
    is_garbled = earlier.is_exception and not earlier.says[0].partition(":")[2].strip()
    if gap.steps > 1 or (is_garbled and later.says[0].startswith(earlier.says[0].rstrip(": "))):
        return True
    is_unexplained = earlier.error_class == "Exception" and not earlier.blames_code
    if is_unexplained and later.error_class in _VERDICTS and not later.is_exception:
        return True
    if earlier.certainty is Certainty.FATAL:
        return False
    # A handler at the top of the program may have printed the earlier one, and gone on.
    is_alone = later.is_exception and not has_launcher and later.line.source == earlier.line.source
    if is_alone and (gap.lines or earlier.error_class == "ImportError"):
        return True
    is_far = later.line.seconds_after(earlier.line) > _LEAD_SECONDS
    return gap.lines > CLEANUP_LINES and (later.is_exception or is_far)


def _lead_to(death: LoggedError, errors: Sequence[LoggedError]) -> LoggedError | None:
    """The error that says why a process died."""
    if death.error_class == "TimeLimit":
        # A rank failed, and the others waited for it until the time was up.
        return next((each for each in errors if each.has_ended and each.last < death.first), None)
    leads = [
        each
        for each in errors
        # The lines of a Ray actor may arrive after the driver's report of its death.
        if each.last < death.first or each.line.label != death.line.label
        if abs(death.line.seconds_after(each.line)) < _LEAD_SECONDS
        if _is_telling(each) and not each.is_vague
        if each.rank in (death.rank, None) or death.rank is None
        # An error about a lost peer can explain a crash only on the same host.
        if not (each.is_secondary and each.host != death.host)
        if death.error_class != KILLED or each.error_class == "OutOfMemory"
    ]
    return _likeliest_handled(leads)


def _is_silent(
    rank_exit: RankExit, exits: Sequence[RankExit], secondary: Sequence[LoggedError]
) -> bool:
    """True if no error about a lost peer accounts for this exit."""
    if any(_fits(error, rank_exit) for error in secondary):
        return False
    if not secondary:
        return True
    # NCCL's watchdog aborts every rank that waits, and not all of them get to say so.
    is_by_watchdog = rank_exit.code == _ABORTED and any(
        not (error.is_exception or error.host) for error in secondary
    )
    is_one_of_many = rank_exit.code == 1 and rank_exit is not exits[0]
    return not (is_by_watchdog or is_one_of_many or rank_exit.code == _TERMINATED)


def _of_another_rank(
    secondary: LoggedError, logged: Sequence[LoggedError], has_launcher: bool, activity: Activity
) -> LoggedError | None:
    """The exception that a handler in another process printed just before its peers lost it."""
    may_be_any_rank = has_launcher and secondary.rank is None
    leads = [
        each
        for each in logged
        if each.is_exception and not (each.is_secondary or each.is_vague)
        if each.error_class != "ImportError"
        if may_be_any_rank or each.line.label != secondary.line.label
        if abs(secondary.line.seconds_after(each.line)) < _LEAD_SECONDS
        if activity.between(each, secondary).lines <= CLEANUP_LINES
    ]
    return _likeliest_handled(leads)


def _with_reason(error: LoggedError, errors: Sequence[LoggedError]) -> LoggedError:
    """If the error is a bare status, puts the reason that a library logged for it in front."""
    for name in () if error.blames_code else _REASONS.get(error.error_class, ()):
        seconds = _HARDWARE_SECONDS if name in _HARDWARE else _LEAD_SECONDS
        for each in errors:
            is_inside = error.first <= each.first <= error.last
            is_news = each.is_note or not (each.is_secondary or name == error.error_class)
            is_near = abs(error.line.seconds_after(each.line)) < seconds
            if each.error_class == name and is_news and is_near and not is_inside:
                return _explained(error, each)
    return error


def _explained(error: LoggedError, reason: LoggedError) -> LoggedError:
    is_said = reason.says[0].removeprefix("NCCL WARN ") in "".join(error.says)
    says = (reason.says[0], LED_TO + error.says[0], *error.says[1:])
    return replace(
        error,
        error_class=reason.error_class,
        says=error.says if is_said else says,
        first=min(reason.first, error.first),
        last=max(reason.last, error.last),
        location=reason.location or error.location,
        rank=error.rank if reason.rank is None else reason.rank,
    )


def _likeliest_handled(logged: Sequence[LoggedError]) -> LoggedError | None:
    def weight(each: LoggedError) -> tuple[int, ...]:
        is_cause = not (each.is_secondary or each.is_vague)
        is_stated = not (is_common(each) or each.is_note)
        is_telling = _is_telling(each), not is_common(each)
        return *is_telling, is_cause, each.certainty, is_stated, each.is_exception, each.last

    return max(logged, key=weight, default=None)


def _is_telling(error: LoggedError) -> bool:
    """False for a line that merely calls itself an error."""
    return error.is_exception or error.error_class != "Exception"


def _is_same_host(error: LoggedError, rank_exit: RankExit) -> bool:
    """True unless both name a host, and these differ."""
    hosts = {each.partition(".")[0] for each in (error.host, rank_exit.host) if each}
    return len(hosts) < 2


def _is_by(error: LoggedError, rank_exit: RankExit) -> bool:
    """True if the log shows that this rank printed the error."""
    if error.rank is not None and rank_exit.rank is not None:
        return error.rank == rank_exit.rank
    # A rank that MPI itself aborts has no exit code in mpirun's report.
    return bool(error.host) and rank_exit.code is None and _is_same_host(error, rank_exit)


def _fits(error: LoggedError, rank_exit: RankExit) -> bool:
    """True if this rank may have ended with this error."""
    if error.rank is not None and rank_exit.rank is not None:
        return error.rank == rank_exit.rank
    if error.host:
        return _is_by(error, rank_exit)
    return not error.is_secondary or rank_exit.code in _EXCEPTION_CODES


def _of_exit(rank_exit: RankExit) -> LoggedError:
    name = KILLED if rank_exit.code == SIGKILL_CODE else "Exit"
    line, says = rank_exit.line, (rank_exit.statement,)
    last = line.number + rank_exit.length - 1
    return LoggedError(name, Certainty.FATAL, line, says, line.number, last, rank=rank_exit.rank)
