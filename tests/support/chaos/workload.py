"""Jobs of every kind, each with the ending that it must come to."""

from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import NamedTuple

from tests.support import kinds
from tests.support.chaos import scripts
from tests.support.chaos.driver import Job
from tests.support.jobs import mpi, pytorch, recovering, role

# The builder, the role that decides the result, and another.
_KINDS = (
    (pytorch, "Master", "Worker"),
    (kinds.tf, "Chief", "PS"),
    (kinds.xgboost, "Master", "Worker"),
    (kinds.paddle, "Master", "Worker"),
    (kinds.mxnet, "Scheduler", "Worker"),
    (kinds.jax, "Worker", None),
    (mpi, "Launcher", "Worker"),
)
_OUTCOMES = (*["succeeds"] * 3, "fails", "retries", "regroups", "overruns", "is-rejected")
_ALL = tuple(build for build, _, _ in _KINDS)
_LED_BY_ONE = tuple(build for build, _, other in _KINDS if other)
_WITHOUT_LAUNCHER = tuple(build for build in _ALL if build is not mpi)


class _Plot(NamedTuple):
    script: Callable
    # How often the pods may be created: the first lead's, the last peer's, and any other.
    runs: tuple[int, int, int]
    builders: tuple[Callable, ...] = _ALL
    scopes: tuple[str, ...] = ("pod", "job")
    restart_policies: tuple[str, ...] = ("Never", "OnFailure")
    annotations: tuple[tuple[str, str], ...] = ()
    # For a job that restarts in place: whether each of its restarts is charged.
    charges: tuple[bool, ...] = ()


def _in_place(how, runs, *, charged):
    script = partial(scripts.restarts_in_place, how)
    annotations = (("agent", "true"), ("restart_in_place", "true"))
    return _Plot(script, runs, _WITHOUT_LAUNCHER, ("job",), ("OnFailure",), annotations, (charged,))


# A pod that is lost may be replaced alone before the whole job runs again, which makes three runs.
_PLOTS = {
    "peer-deleted": _Plot(partial(scripts.loses_a_peer, Job.delete), (2, 3, 2)),
    "peer-drained": _Plot(partial(scripts.loses_a_peer, Job.drain), (2, 3, 2)),
    "peer-evicted": _Plot(
        partial(scripts.loses_a_peer, Job.evict), (2, 3, 2), restart_policies=("OnFailure",)
    ),
    "trusted": _Plot(
        partial(scripts.loses_a_peer_and_is_trusted, Job.drain),
        (1, 2, 1),
        _LED_BY_ONE,
        scopes=("pod",),
        annotations=(("trust_exit_zero", "true"),),
    ),
    "lead-deleted": _Plot(partial(scripts.loses_its_lead, Job.delete), (3, 2, 2)),
    "lead-drained": _Plot(partial(scripts.loses_its_lead, Job.drain), (3, 2, 2)),
    "tidied": _Plot(scripts.loses_a_finished_peer, (1, 1, 1), _WITHOUT_LAUNCHER),
    "suspended": _Plot(scripts.is_suspended, (2, 2, 2)),
    "suspended-late": _Plot(scripts.is_suspended_as_it_finishes, (2, 2, 2)),
    "shrinks": _Plot(scripts.shrinks, (2, 1, 2)),
    # Under the scope `job`, each change of size would begin an attempt of its own.
    "regrows": _Plot(scripts.shrinks_and_grows, (2, 3, 2), scopes=("pod",)),
    "kept": _in_place(Job.crash, (1, 1, 1), charged=True),
    "kept-but-one": _in_place(Job.drain, (1, 2, 1), charged=False),
}


class Case(NamedTuple):
    document: dict
    # The reason of its Succeeded or Failed condition.
    ending: str
    # How often each of its children may be created: those named, and under "" any other.
    runs: dict[str, int]
    # The role that decides the result.
    lead: str
    # What the driver does to it. Without one, its pods end by themselves.
    script: Callable | None = None
    # For a job that restarts in place: whether each of its restarts is charged.
    charges: tuple[bool, ...] = ()


def cases(random, number, prefix):
    """Every third has a script, and the scripts take turns so that a round has them all."""
    plots = cycle(_PLOTS)
    return [
        _case(random, stem) if index % 3 else _scripted_case(random, stem, next(plots))
        for index, stem in enumerate(f"{prefix}-{index}" for index in range(number))
    ]


def _scripted_case(random, stem, plot_name):
    plot, name = _PLOTS[plot_name], f"{stem}-{plot_name}"
    build, lead, other = random.choice([each for each in _KINDS if each[0] in plot.builders])
    restart, peers = random.choice(plot.restart_policies), other or lead
    # The agent needs a command. The grace period keeps a barrier from timing out in an outage.
    pod = {"command": "train", "terminationGracePeriodSeconds": 600} if plot.charges else {}
    if not other:
        # With no single lead, only a launcher shows that an exit 0 long after a loss is no result.
        pod["command"] = "torchrun train.py"
    roles = {lead: role(1, restart, **pod), peers: role(2, restart, **pod)}
    # With no retries to spare, a job that is charged for anything else fails.
    policy = {"cleanPodPolicy": "All", "backoffLimit": sum(plot.charges)}
    document = build(name, roles, policy=policy)
    recovering(document, restart_scope=random.choice(plot.scopes), **dict(plot.annotations))
    first_lead = f"{name}-launcher" if build is mpi else f"{name}-{lead.lower()}-0"
    children = (first_lead, f"{name}-{peers.lower()}-1", "")
    runs = {**dict(zip(children, plot.runs, strict=True)), f"{name}-ssh": 1}
    return Case(document, f"{document['kind']}Succeeded", runs, lead, plot.script, plot.charges)


def _case(random, stem):
    (build, lead, other), outcome = random.choice(_KINDS), random.choice(_OUTCOMES)
    seconds, policy = random.randint(0, 4), {"cleanPodPolicy": "All"}
    runs = 1
    if outcome == "succeeds":
        decisive, ending = role(1, "Never", script=f"exit 0 after {seconds}"), None
    elif outcome == "overruns":
        decisive, ending = role(1, "Never"), "DeadlineExceeded"
        policy["activeDeadlineSeconds"] = seconds + 1
    elif outcome == "is-rejected":
        unknown = {"volumeMounts": [{"name": "nowhere", "mountPath": "/data"}]}
        decisive, ending = role(1, "Never", container=unknown), "PodRejected"
    elif outcome == "regroups":
        decisive = role(1, "OnFailure", script=f"exit 2 after {seconds}")
        ending, policy["backoffLimit"], runs = "BackoffLimitExceeded", 1, 2
    elif build is mpi:
        decisive = role(1, "Never", script=f"exit 1 after {seconds}")
        ending, policy["backoffLimit"] = "BackoffLimitExceeded", 0
    elif outcome == "fails":
        decisive, ending = role(1, "Never", script=f"exit 1 after {seconds}"), "ReplicaFailed"
    else:
        decisive = role(1, "ExitCode", script=f"exit 137 after {seconds}")
        ending, policy["backoffLimit"], runs = "BackoffLimitExceeded", 1, 2
    # Some finish early, and must not run again while the job goes on.
    script = "run" if build is mpi else random.choice(("run", "exit 0 after 0"))
    roles = {
        lead: decisive,
        **({other: role(random.randint(1, 2), "Never", script=script)} if other else {}),
    }
    document = build(f"{stem}-{outcome}", roles, policy=policy)
    if outcome == "regroups":
        recovering(document, restart_scope="job")
    return Case(document, ending or f"{document['kind']}Succeeded", {"": runs}, lead)
