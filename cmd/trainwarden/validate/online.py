"""What only the API server can tell of a job: dry runs of it, and of a pod of each role."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from controller.api.job import Job
from controller.api.reasons import Block
from controller.api.roles import Role
from controller.api.schema import Fault, Json
from controller.diagnosis.refusals import Severity, classify, lacks_dry_run
from controller.kinds import istio
from controller.kube.errors import ApiError
from controller.kube.resources import PODS, SERVICE_ACCOUNTS, Resource
from controller.lifecycle.children.pods import sample_pod
from trainwarden.session import Session
from trainwarden.validate.dependencies import Dependencies
from trainwarden.validate.offline import to_json
from trainwarden.validate.quotas import too_small
from trainwarden.validate.references import Reference

_UNKNOWN_FIELD = re.compile(r'unknown field "([^"]+)"')
_NO_ACCOUNT = "error looking up service account"


@dataclass
class Answers:
    faults: list[Fault] = field(default_factory=list)
    # What would block the job for now, or could not be asked.
    doubts: list[Fault] = field(default_factory=list)


def ask_server(session: Session, job: Job, document: Json, dependencies: Dependencies) -> Answers:
    """For a job that lacks at most its runtime. Raises KubeError if the server does not answer."""
    answers = Answers()
    if job.kind.resource not in (kind.resource for kind in session.kinds):
        what = f"{job.kind.name} {job.kind.resource.api_version}"
        return Answers([Fault("kind", f"the cluster has no CRD for {what}")])
    # As `kubectl apply` would take a job that was read back from a cluster.
    metadata = {k: v for k, v in document["metadata"].items() if k != "resourceVersion"}
    reply = _dry_run(session, job, job.kind.resource, {**document, "metadata": metadata})
    if isinstance(reply, ApiError) and reply.reason != "AlreadyExists":
        is_to_come = Reference("Namespace", "", job.namespace) in dependencies.provided
        if is_to_come and reply.details.kind == "namespaces":
            problem = f"could not be checked until namespace {job.namespace} is created"
            return Answers(doubts=[Fault("metadata.namespace", problem)])
        if not _awaits_runtime(job, reply, dependencies.provided):
            return Answers(_located(reply, ""))
    if job.lacks_referent:
        return answers
    if dependencies.on_openshift:
        job = replace(job, kind=type(job.kind)(replace(job.kind.settings, on_openshift=True)))
    admitted = {}
    for role in (role for role in job.roles.values() if role.replicas):
        reply = _dry_run_pod(session, job, role, dependencies.provided)
        if not isinstance(reply, ApiError):
            admitted[role.name] = reply
            answers.doubts += istio.injected_proxy(job, role, reply["spec"])
        elif not lacks_dry_run(reply):
            _add_refusal(answers, reply, f"{role.path}.template")
    answers.doubts += dependencies.missing(job)
    answers.doubts += too_small(session, job, admitted)
    return answers


def _awaits_runtime(job: Job, error: ApiError, provided: Collection[Reference]) -> bool:
    """Kueue's webhook refuses a job whose runtime is in the input, but not yet in the cluster."""
    wanted = job.spec.get("runtimeRef", {})
    is_to_come = any((r.kind, r.name) == (wanted.get("kind"), wanted.get("name")) for r in provided)
    return is_to_come and f"runtime '{wanted['name']}' not found" in error.message


def _add_refusal(answers: Answers, error: ApiError, path: str) -> None:
    severity, reason = classify(error)
    if severity is Severity.PERMANENT:
        answers.faults += _located(error, path)
    elif reason is Block.FORBIDDEN:
        answers.doubts.append(Fault(path, f"could not be checked: {error.message}"))
    else:
        answers.doubts.append(Fault(path, f"would wait as {reason}: {error.message}"))


def _dry_run_pod(
    session: Session, job: Job, role: Role, provided: Collection[Reference]
) -> Json | ApiError:
    pod = sample_pod(job, role)
    reply = _dry_run(session, job, PODS, pod)
    account = pod["spec"].get("serviceAccountName") or pod["spec"].get("serviceAccount", "")
    is_to_come = Reference(SERVICE_ACCOUNTS.kind, job.namespace, account) in provided
    if is_to_come and isinstance(reply, ApiError) and _NO_ACCOUNT in reply.message:
        # The namespace's default account stands in, so that the rest of the pod is checked.
        pod["spec"] |= {"serviceAccountName": None, "serviceAccount": None}
        return _dry_run(session, job, PODS, pod)
    return reply


def _dry_run(session: Session, job: Job, resource: Resource, body: Json) -> Json | ApiError:
    """The object as it would be stored, or the refusal."""
    try:
        reply = session.client.create(
            resource, job.namespace, to_json(body), dry_run=True, strict=True
        )
    except ApiError as error:
        # Neither is a verdict on the job: the API server has not looked at it.
        if error.code == 401 or not error.is_status:
            raise
        return error
    stored: Json = json.loads(reply)
    return stored


def _located(error: ApiError, base: str) -> list[Fault]:
    """One fault for each field that the server names."""
    fields = [(c.field, c.message) for c in error.details.causes if c.field not in ("", "<nil>")]
    fields += ((name, "is not a known field") for name in _UNKNOWN_FIELD.findall(error.message))
    faults = [Fault(f"{base}.{name}".lstrip("."), problem) for name, problem in fields]
    return faults or [Fault(base, error.message)]
