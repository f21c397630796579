"""Puts what happened to a pod into words."""

from msgspec.structs import replace

from controller.api.outcome import HUNG, ContainerExit, Disruption, Outcome
from controller.api.pod import Exit, Pod
from controller.api.root_cause import RootCause
from controller.api.text import abridge, count, shorten

MAX_QUOTE = 400
# These stand in for an error where a container left none.
OOM_KILLED, NO_ERROR = SILENT_ENDS = ("ran out of memory (OOMKilled)", "failed and logged no error")
NO_CULPRIT = "no rank stands out"
HAS_OLD_TEMPLATE = "The job has been edited since that pod started"


def describe(outcome: Outcome) -> str:
    """The root cause comes first, if there is one."""
    trouble = outcome.node_trouble
    return _describe(outcome) + (f". Node {outcome.blamed_node} {trouble}" if trouble else "")


def _describe(outcome: Outcome) -> str:
    if outcome.reason == HUNG:
        return outcome.message
    cause, exit_ = outcome.root_cause, outcome.exit
    if cause is None or (cause.pod == outcome.pod and cause.error.line in SILENT_ENDS):
        return _describe_pod_end(outcome)
    if cause.pod == outcome.pod and cause.certain and exit_:
        return f"{describe_root_cause(cause)}; {_describe_exit(replace(exit_, message=''))}"
    return f"{describe_root_cause(cause)}. Then {_describe_pod_end(outcome)}"


def describe_root_cause(cause: RootCause) -> str:
    error = cause.error
    rank = "" if error.rank is None else f" (rank {error.rank})"
    node = f" on node {cause.node}" if cause.node else ""
    at = f" at {error.location}" if error.location else ""
    what = f"{cause.replica}{rank}{node}: {error.line}{at}"
    if not cause.certain:
        quiet = f"; {' and '.join(cause.suspects)} did not complain" if cause.suspects else ""
        return f"{NO_CULPRIT}, since the logs show only the loss of a peer{quiet}: {what}"
    return f"{what} (and {count(cause.alike, 'more replica')} alike)" if cause.alike else what


def _describe_pod_end(outcome: Outcome) -> str:
    reason = f" ({outcome.reason})" if outcome.reason else ""
    words = quote(outcome.message)
    subject = _subject(outcome.pod, outcome.node)
    if outcome.deleted:
        return f"{subject}: was deleted{reason}{words}"
    clauses = []
    if outcome.disruption is Disruption.NODE_SHUTDOWN:
        clauses.append(f"was stopped by a node shutdown{words}")
    elif outcome.disruption is Disruption.NODE_PRESSURE or outcome.reason == "Evicted":
        clauses.append(f"was evicted{words}")
    elif outcome.disruption:
        clauses.append(f"was disrupted{reason}{words}")
    elif outcome.reason:
        clauses.append(f"ended as {outcome.reason}{words}")
    if outcome.exit:
        clauses.append(_describe_exit(outcome.exit))
    return f"{subject}: {'; '.join(clauses) or ('succeeded' if outcome.succeeded else 'failed')}"


def describe_exit(container: str, exit_: Exit) -> str:
    return _describe_exit(ContainerExit(container, exit_.exit_code, exit_.reason, exit_.message))


def describe_pod(pod: Pod) -> str:
    return _subject(pod.name, pod.spec.node_name)


def quote(message: str) -> str:
    """Someone else's words, shortened, to follow ours."""
    return f": {shorten(message, MAX_QUOTE)}" if message.strip() else ""


def _subject(pod_name: str, node: str) -> str:
    return f"pod {pod_name} on node {node}" if node else f"pod {pod_name}"


def _describe_exit(exit_: ContainerExit) -> str:
    if exit_.hides_failure:
        return f"container {exit_.container} exited with code 0, but its log ends with a crash"
    reason = f" ({exit_.reason})" if exit_.reason else ""
    words = f": {abridge(exit_.message, MAX_QUOTE)}" if exit_.message.strip() else ""
    rank = f", its rank with {exit_.rank_code}" if exit_.rank_code not in (None, exit_.code) else ""
    return f"container {exit_.container} exited with code {exit_.code}{reason}{rank}{words}"
