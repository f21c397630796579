"""Jobs of every kind, each with the ending that it must come to."""

from typing import NamedTuple

from tests.support import kinds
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


class Case(NamedTuple):
    document: dict
    # The reason of its Succeeded or Failed condition.
    ending: str
    # How often each of its pods may be created.
    runs: int = 1


def cases(random, number, prefix):
    return [_case(random, f"{prefix}-{index}") for index in range(number)]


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
    return Case(document, ending or f"{document['kind']}Succeeded", runs)
