"""Where a job's ranks run, what each is doing, and which of them stand out."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.roles import ReplicaIndexes, Role
from controller.api.state import format_indexes
from controller.api.status import Phase
from controller.api.text import name_some
from controller.lifecycle.logs.reporters import reporter_names
from controller.logs.lines import RawLine
from controller.logs.ranks.reports import Report, cleaned, one_per_rank, replica_of, report_in
from controller.views.pods import main_container, short_name
from controller.views.replicas import status_of
from controller.views.summary import has_recent_error

_HOST = re.compile(r"^([^.\s:]+)\S*?(?: slots=|:)([0-9]{1,9})$", re.MULTILINE)
_TORCHRUN = re.compile(r"\btorchrun\b|torch\.distributed\.(run|launch)\b|\btune run\b")
_PROCESSES = re.compile(r"--nproc[-_]per[-_]node[= ]+[\"']?([^\s\"']+)")
# A spec or a log can claim any number. A pod that claims more is shown as one cell.
_MOST_RANKS_PER_POD, _MOST_CELLS = 128, 20_000


class Status(StrEnum):
    """The first few stand out, and the first of all is the one to look at."""

    CULPRIT = "culprit"
    SLOW = "slow"
    # It is somewhere else in the code than most ranks are.
    DIFFERENT = "different"
    FAILED = "failed"
    NOT_RUNNING = "not-running"
    WAITING = "waiting"
    RUNNING = "running"
    ENDED = "ended"


_ODD = (Status.CULPRIT, Status.SLOW, Status.DIFFERENT)
# These stand out only as long as they are the exception.
_ODD_IF_RARE = (Status.FAILED, Status.NOT_RUNNING)


class Heard(NamedTuple):
    """A rank's latest record."""

    replica: str
    report: Report


class Cell(NamedTuple):
    replica: str
    # None if the cell stands for the whole replica.
    rank: int | None
    # Empty if it has none.
    node: str
    status: Status
    note: str

    @property
    def name(self) -> str:
        return self.replica if self.rank is None else f"{self.replica} (rank {self.rank})"


class StackGroup(NamedTuple):
    # As in "ranks 0-516,518-1023".
    who: str
    size: int
    # The innermost frame first, each with whether the largest group lacks it.
    frames: tuple[tuple[str, bool], ...]


class RankMap(NamedTuple):
    # In the order of the ranks.
    by_node: Mapping[str, Sequence[Cell]]
    counts: Mapping[Status, int]
    odd: Sequence[Cell]
    # The rarest first, since that is usually the one to read.
    stacks: Sequence[StackGroup]


def layout_of(job: Job) -> dict[str, range]:
    """By replica, the ranks that the job's spec gives it. Empty if they are not fixed."""
    places = [] if job.faults or job.deletion else _in_hostfile(job) or list(_in_roles(job))
    layout, first = {}, 0
    for pod_name, ranks in places:
        layout[pod_name.removeprefix(f"{job.name}-")] = range(first, first := first + ranks)
    return layout


def lead_replica(job: Job) -> str:
    """The one whose log most likely has the steps. Empty if the job has no replicas."""
    return next((name.removeprefix(f"{job.name}-") for name in reporter_names(job)), "")


def _in_hostfile(job: Job) -> list[tuple[str, int]]:
    files = (each.content.get("data", {}) for each in job.kind.attachments(job, ReplicaIndexes()))
    text = next((data["hostfile"] for data in files if "hostfile" in data), "")
    return [(host, int(slots)) for host, slots in _HOST.findall(text)]


def _in_roles(job: Job) -> Iterator[tuple[str, int]]:
    for role in job.roles.values() if job.kind.world_size(job) else ():
        if role.replicas and not role.rule.auxiliary:
            ranks = _ranks_per_pod(job, role)
            yield from ((name, ranks) for name in job.pod_names(role.name))


def _ranks_per_pod(job: Job, role: Role) -> int:
    for container in job.kind.pod(job, role, 0)["spec"]["containers"]:
        words = " ".join((*container.get("command", ()), *container.get("args", ())))
        env = {each.get("name"): each.get("value", "") for each in container.get("env", ())}
        given = _PROCESSES.search(words)
        processes = given[1] if given else env.get("PET_NPROC_PER_NODE", "")
        # Without a command, the image's own may be torchrun.
        if processes and (_TORCHRUN.search(words) or not container.get("command")):
            return int(processes) if processes.isdecimal() else max(role.gpus, 1)
    return 1


def heard_in(logs: Mapping[str, Sequence[RawLine]], pods: Mapping[str, Pod]) -> list[Heard]:
    """Both are by replica. The logs are the ends of those of the pods."""
    latest: dict[tuple[str, int], Report] = {}
    for logged_by, lines in logs.items():
        for report in filter(None, map(report_in, lines)):
            # An answer to `stacks` tells where a rank was, and not whether it goes on.
            if report.event not in ("loading", "stacks"):
                key = replica_of(report, logged_by, pods), report.pid
                latest.pop(key, None)
                latest[key] = report
    ranks = (Heard(key[0], cleaned(r)) for key, r in latest.items() if not r.launches)
    return one_per_rank(ranks)


def rank_map(job: Job, pods: Sequence[Pod], heard: Sequence[Heard], now: datetime) -> RankMap:
    # Of a launcher's several pods, one that has not ended counts.
    by_replica = {short_name(job, pod): pod for pod in sorted(pods, key=lambda p: not p.ended)}
    heard = [each for each in heard if _runs(job, by_replica.get(each.replica))]
    cells = _marked(list(_cells(job, pods, by_replica, heard)), _suspects(job, heard, now))
    by_node: dict[str, list[Cell]] = defaultdict(list)
    for cell in cells:
        by_node[cell.node].append(cell)
    counts = Counter(cell.status for cell in cells)
    is_odd = [*_ODD, *(each for each in _ODD_IF_RARE if 2 * counts[each] < len(cells))]
    odd = sorted((c for c in cells if c.status in is_odd), key=lambda c: is_odd.index(c.status))
    return RankMap(by_node, {s: counts[s] for s in Status if counts[s]}, odd, _stacks(heard))


def _runs(job: Job, pod: Pod | None) -> bool:
    return bool(pod and pod.main_status(main_container(job, pod)).state.running)


def _cells(
    job: Job, pods: Sequence[Pod], by_replica: Mapping[str, Pod], heard: Sequence[Heard]
) -> Iterator[Cell]:
    reports: dict[str, dict[int | None, Report]] = defaultdict(dict)
    for replica, report in heard:
        reports[replica][report.rank] = report
    usual = _usual_stack(heard)
    layout, prefix = layout_of(job), f"{job.name}-"
    is_too_large = sum(map(len, layout.values())) > _MOST_CELLS
    is_due = not (job.status.finished or job.policy.suspend or job.deletion)
    expected = (n.removeprefix(prefix) for role in job.roles if is_due for n in job.pod_names(role))
    for replica in dict.fromkeys((*expected, *(short_name(job, pod) for pod in pods))):
        pod, own = by_replica.get(replica), reports[replica]
        planned: Sequence[int | None] = layout.get(replica, ())
        # The agents know better than the spec, as when a script starts its own processes.
        ranks = planned if all(rank in planned for rank in own) else list(own)
        if not ranks or is_too_large or len(ranks) > _MOST_RANKS_PER_POD:
            ranks = [None]
        status, note = _of_pod(job, pod)
        for rank in ranks:
            told = _of_report(own[rank], usual) if rank in own else (status, note)
            yield Cell(replica, rank, pod.spec.node_name if pod else "", *told)


def _of_pod(job: Job, pod: Pod | None) -> tuple[Status, str]:
    if pod is None:
        return Status.NOT_RUNNING, "It has no pod"
    main, words = pod.main_status(main_container(job, pod)), status_of(job, pod)
    if main.state.running:
        return Status.RUNNING, words
    exit_ = main.last_exit
    has_failed = exit_.exit_code != 0 if exit_ else pod.status.phase == "Failed"
    if has_failed and not (pod.was_stopped or pod.terminating):
        return Status.FAILED, words
    return Status.ENDED if pod.ended or main.state.terminated else Status.NOT_RUNNING, words


def _of_report(report: Report, usual: tuple[str, ...] | None) -> tuple[Status, str]:
    if report.event == "exited":
        return Status.ENDED, "It has exited"
    if report.event != "stalled":
        return Status.RUNNING, f"Running, mostly in {report.where}" if report.where else "Running"
    place = f"in {report.where}" if report.where else "in its own code"
    if report.waits:
        place = f"in {report.op or 'a collective'}, {place}"
    if usual is not None and report.stack != usual:
        return Status.DIFFERENT, f"Unlike most ranks, it is {place}"
    if report.works and not report.waits:
        return Status.RUNNING, f"Busy {place}"
    return Status.WAITING, f"Waits {place}"


def _usual_stack(heard: Sequence[Heard]) -> tuple[str, ...] | None:
    """That of the stalled majority, if there is one."""
    stacks = Counter(each.report.stack for each in heard if each.report.event == "stalled")
    return next((stack for stack, n in stacks.most_common(1) if 2 * n > len(heard)), None)


def _suspects(job: Job, heard: Sequence[Heard], now: datetime) -> Iterator[Cell]:
    """The ranks that the controller has named, the least important first."""
    run, stalled = job.state.run, job.state.attempt.stalled_rank
    if run.slow_replica and not job.status.finished:
        # The state names only the replica. Its slow rank is the one that waits least for others.
        own = (each.report for each in heard if each.replica == run.slow_replica)
        slowest = min(own, key=lambda report: report.waiting, default=None)
        rank = slowest.rank if slowest else None
        yield Cell(run.slow_replica, rank, "", Status.SLOW, run.slow_rank)
    cause = run.root_cause
    is_relevant = job.status.holds(Phase.FAILED) or (
        not job.status.finished and has_recent_error(job, now)
    )
    if cause and cause.certain and is_relevant:
        note = cause.error.line + f" at {cause.error.location}" * bool(cause.error.location)
        note = note if job.status.finished else f"The latest failure began here: {note}"
        yield Cell(cause.replica, cause.error.rank, cause.node, Status.CULPRIT, note)
    if stalled and stalled.over_at is None and not job.status.holds(Phase.SUCCEEDED):
        yield Cell(stalled.replica, stalled.rank, stalled.node, Status.CULPRIT, stalled.message)


def _marked(cells: list[Cell], suspects: Iterable[Cell]) -> list[Cell]:
    for suspect in suspects:
        own = [n for n, cell in enumerate(cells) if cell.replica == suspect.replica]
        exact = [n for n in own if cells[n].rank == suspect.rank]
        for n in exact or own:
            # The node on which it failed matters more than the one that runs it now.
            moved = suspect.node and cells[n].node not in ("", suspect.node)
            note = suspect.note + f" (on node {suspect.node})" * bool(moved)
            cells[n] = cells[n]._replace(status=suspect.status, note=note)
        cells += [suspect] * (not own)
    return cells


def _stacks(heard: Sequence[Heard]) -> list[StackGroup]:
    groups: dict[tuple[str, ...], list[Heard]] = defaultdict(list)
    for each in heard:
        if each.report.event == "stalled" and each.report.stack:
            groups[each.report.stack].append(each)
    by_size = sorted(groups.items(), key=lambda group: len(group[1]))
    common = set(by_size[-1][0]) if by_size else set()
    return [
        StackGroup(_who(members), len(members), tuple((f, f not in common) for f in stack))
        for stack, members in by_size
    ]


def _who(members: Sequence[Heard]) -> str:
    ranks = [each.report.rank for each in members if each.report.rank is not None]
    if len(ranks) < len(members):
        return name_some([each.replica for each in members], 8)
    if len(ranks) == 1:
        return f"{members[0].replica} (rank {ranks[0]})"
    return f"ranks {format_indexes(set(ranks))}"
