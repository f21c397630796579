"""The classes of error that a log can show. Their names are public: policies match on them."""

from collections.abc import Collection, Mapping

from controller.api.cause import ProgramError
from controller.api.error_classes import accelerators, host, network, program, unexplained
from controller.api.error_classes.row import ErrorClass

RENDEZVOUS_FAILED, WORKERS_UNREACHABLE = "RendezvousFailed", "WorkersUnreachable"
# What Python raises where a script talks to its peers over plain sockets. A download can fail in
# these ways too, so they are taken as secondary only when a peer is known to have just gone.
PEER_IS_GONE = ("ConnectionRefusedError", "ConnectionResetError", "BrokenPipeError")

_FIX_THE_CODE = "Fix the code at that line, or the input that it got."

# The first class that matches wins, so the more specific come first, and secondary errors last.
ERROR_CLASSES: Mapping[str, ErrorClass] = {
    each.name: each
    for each in (
        *accelerators.CLASSES,
        *network.OF_THE_CLUSTER,
        *host.CLASSES,
        *program.CLASSES,
        *network.SECONDARY,
        *network.OF_SERVICES,
        *unexplained.CLASSES,
    )
}


def is_among(name: str, names: Collection[str]) -> bool:
    """True if that class is one of these, or a kind of one of them."""
    return name in names or (name in ERROR_CLASSES and ERROR_CLASSES[name].kind_of in names)


def advice_for(error: ProgramError, *, is_in_pod: bool) -> str:
    """Without `is_in_pod`, the advice also suits a job that ran under another scheduler."""
    if error.blames_code:
        return _FIX_THE_CODE
    found = ERROR_CLASSES[error.error_class]
    return (is_in_pod and found.advice_for_pod) or found.advice
