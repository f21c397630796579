"""Reads how a log ends: with a failure that nothing followed, or with steps of training."""

import re
from collections.abc import Sequence
from itertools import pairwise

from controller.api.logs import FinalReport, StepTimes
from controller.logs.errors.findings import Finding
from controller.logs.errors.launchers import final_report_end
from controller.logs.lines import LogLine, is_own_output, is_progress, is_save, is_warning

# A shell script that goes on after a failure may echo this much, at once, before it exits.
_ECHOED_LINES, _ECHO_SECONDS = 3, 0.5
# Fewer reports of a checkpoint than this may all be from one last save before an exit.
_REGULAR_SAVES = 3
# Lightning needs no launcher, and each of its ranks prints this.
_JOINS_GROUP = re.compile(r"Initializing distributed: GLOBAL_RANK: (\d{1,9}),")


def final_report(lines: Sequence[LogLine], findings: Sequence[Finding]) -> FinalReport | None:
    """None if the log has no report of a failure, or if the program went on after it."""
    by_launcher = final_report_end(lines)
    uncaught = max((each.last for each in findings if each.is_uncaught_exception), default=None)
    end = by_launcher if by_launcher is not None else uncaught
    if end is None:
        return None
    rest = [line for line in lines[end + 1 :] if line.text]
    own = [line for line in rest if is_own_output(line) or is_warning(line)]
    went_on = len(own) > _ECHOED_LINES or any(
        is_progress(line) or line.seconds_after(lines[end]) > _ECHO_SECONDS for line in own
    )
    return None if went_on else FinalReport(by_launcher is not None, is_last=not own)


def step_times(lines: Sequence[LogLine]) -> StepTimes | None:
    saves = [line.at for line in lines if line.at and is_save(line)]
    steps = [line.at for line in lines if line.at and is_progress(line)]
    times = sorted(steps + saves * (len(saves) >= _REGULAR_SAVES))
    if not times:
        return None
    gaps = ((later - earlier).total_seconds() for earlier, later in pairwise(times))
    last_output = lines[-1].at or times[-1]
    return StepTimes(len(times), times[0], times[-1], max(gaps, default=0), last_output)


def has_peers_elsewhere(lines: Sequence[LogLine]) -> bool:
    """True if ranks have joined a group in this pod, and rank 0 is not among them."""
    matches = filter(None, (_JOINS_GROUP.search(line.text) for line in lines))
    return min((int(match[1]) for match in matches), default=0) > 0
