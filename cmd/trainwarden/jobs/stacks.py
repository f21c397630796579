"""`trainwarden stacks`."""

import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import click

from controller.api import labels
from controller.api.job import Job
from controller.api.logs import STACKS_REQUEST
from controller.api.pod import Pod
from controller.api.text import name_some
from controller.kube.client import Query
from controller.kube.errors import ApiError
from controller.kube.resources import PODS
from controller.logs.lines import lines_of
from controller.logs.ranks.reports import (
    Report,
    cleaned,
    fold,
    one_per_rank,
    replica_of,
    reports_of,
    text_of,
)
from controller.views.pods import main_container, short_name
from controller.views.summary import summarize
from trainwarden.jobs.history import locate_present
from trainwarden.jobs.judging import judged_now
from trainwarden.options import job_argument, json_option, timeout_option, with_cluster
from trainwarden.session import Session
from trainwarden.terminal import Exit, NoAnswerError, echo_json, safe, warn

_PARALLEL_REQUESTS = 16
_PAUSE_SECONDS = 0.5
# A pod's ranks all look for a request once a second, so they answer within this of each other.
_SPREAD_SECONDS = 1.5
_TAIL: Query = {"timestamps": True, "tailLines": 5000, "limitBytes": 8 * 1024 * 1024}


@dataclass(frozen=True, slots=True)
class _Answer:
    replica: str
    report: Report


class _Request:
    """One request to a job's running pods, and the answers so far."""

    def __init__(self, session: Session, job: Job, pods: dict[str, Pod]) -> None:
        self._client, self._job, self._pods = session.client, job, pods
        self._id = uuid.uuid4().hex[:12]
        self._answers: dict[tuple[str, int], _Answer] = {}
        # Why a pod could not be asked or read, by replica.
        self.errors: dict[str, str] = {}

    @property
    def answers(self) -> list[_Answer]:
        return one_per_rank(self._answers.values())

    @property
    def missing_ranks(self) -> int:
        answers = self.answers
        return max(max((each.report.world or 0 for each in answers), default=0) - len(answers), 0)

    @property
    def unanswered(self) -> list[str]:
        """Once every rank has answered, the remaining pods have none, as an MPI launcher."""
        if not self.missing_ranks and any(each.report.world for each in self.answers):
            return []
        answered = {each.replica for each in self._answers.values()}
        return [name for name in self._pods if name not in answered]

    def run(self, timeout: float) -> None:
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            list(pool.map(self._ask, self._pods))
            deadline = time.monotonic() + timeout
            while True:
                for found in list(pool.map(self._read, self._pods)):
                    self._answers.update({(e.replica, e.report.pid): e for e in found})
                if not self.unanswered and not self.missing_ranks:
                    if any(each.report.world for each in self.answers):
                        return
                    deadline = min(deadline, time.monotonic() + _SPREAD_SECONDS)
                if time.monotonic() >= deadline:
                    return
                time.sleep(_PAUSE_SECONDS)

    def _ask(self, name: str) -> None:
        patch = {"metadata": {"annotations": {STACKS_REQUEST: self._id}}}
        try:
            self._client.merge_patch(PODS, self._job.namespace, self._pods[name].name, patch)
        except ApiError as error:
            if not error.is_not_found:
                raise
            self.errors[name] = error.message

    def _read(self, name: str) -> list[_Answer]:
        pod = self._pods[name]
        path = PODS.path(self._job.namespace, pod.name, "log")
        query = {**_TAIL, "container": main_container(self._job, pod)}
        try:
            log = self._client.request("GET", path, query=query)
        except ApiError as error:
            if error.code in (401, 403):
                raise
            self.errors[name] = error.message
            return []
        self.errors.pop(name, None)
        answers = (each for each in reports_of(lines_of(log)) if each.request == self._id)
        return [_Answer(replica_of(each, name, self._pods), cleaned(each)) for each in answers]


@click.command()
@job_argument
@timeout_option(default="20s", help="How long to wait for answers.")
@json_option
@with_cluster
def stacks(session: Session, name: str, timeout: float, as_json: bool) -> None:
    """Print every rank's Python stack now, with equal ones folded. The job needs the agent."""
    [job] = judged_now(session, [locate_present(session, name)[0]])
    if job.other_operator:
        raise NoAnswerError(
            f"{job.name} is run by {job.other_operator}, and stacks come from an agent that only "
            "trainwarden's controller adds. If the image has py-spy, try `trainwarden exec`"
        )
    pods = {
        short_name(job, pod): pod
        for pod in session.pods_of(job)
        if pod.main_status(main_container(job, pod)).state.running
    }
    if not pods:
        raise NoAnswerError(f"{job.name} has no running pods. It is {summarize(job).state}")
    if not any(pod.metadata.annotations.agent for pod in pods.values()):
        raise NoAnswerError(
            f'{job.name} runs without the agent. Annotate the job with {labels.AGENT}: "true" '
            "before its pods are created"
        )
    request = _Request(session, job, pods)
    request.run(timeout)
    folds, unanswered, missing = fold(request.answers), request.unanswered, request.missing_ranks
    if as_json:
        echo_json({"stacks": folds, "unanswered": unanswered, "missingRanks": missing})
    elif folds:
        click.echo("\n".join(map(safe, text_of(folds).split("\n"))))
    for replica, message in request.errors.items():
        warn(f"no log of {replica}: {message}")
    if unanswered or missing:
        who = name_some(unanswered, 20) or f"{missing} of the ranks"
        warn(f"no answer from {who}: a rank may hold the GIL, be frozen, or not run Python 3.8+")
    if not folds:
        sys.exit(Exit.NO_ANSWER)
