"""One bounded request for a pod's log."""

import logging
from enum import Enum, auto
from http import HTTPStatus

from controller.kube.client import Client, Query
from controller.kube.errors import ApiError, KubeError
from controller.kube.resources import PODS

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 4.5
# We may not ask, or the pod has gone.
_FINAL_CODES = (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
# The API server's words, under code 500, for a node that has no kubelet, such as a simulated one.
_NO_KUBELET = "no preferred addresses found"


class Unread(Enum):
    """Why there is no log, which is common: pods go, and nodes fail."""

    GONE = auto()
    # The kubelet has answered that the container has no such run.
    NO_RUN = auto()
    # Asking again may help.
    FAILED = auto()


def fetch_log(
    client: Client, namespace: str, pod: str, query: Query, timeout: float = TIMEOUT_SECONDS
) -> bytes | Unread:
    path = PODS.path(namespace, pod, "log")
    try:
        # Logs have a budget of their own, and must not use up the one that creating pods needs.
        return client.request("GET", path, query=dict(query), timeout=timeout, throttled=False)
    except KubeError as error:
        log.debug("Cannot read a log", extra={"pod": f"{namespace}/{pod}", "error": error})
        return _reason_of(error)


def _reason_of(error: KubeError) -> Unread:
    if not (isinstance(error, ApiError) and error.is_status):
        return Unread.FAILED
    if error.code == HTTPStatus.BAD_REQUEST:
        return Unread.NO_RUN
    is_final = error.code in _FINAL_CODES or _NO_KUBELET in error.message
    return Unread.GONE if is_final else Unread.FAILED
