"""Reads what the controller has kept of a job's logs, from its ConfigMap of errors."""

from collections.abc import Mapping, Sequence

from controller.api.cause import STACKS_KEY, errors_name
from controller.api.job import Job
from controller.api.job_record import JOB_RECORDS, record_name_of
from controller.api.logs import KeptEnd, kept_ends_in
from controller.api.objects import ConfigMap
from controller.kube.resources import CONFIG_MAPS
from controller.masking import mask
from trainwarden.session import Session, suppress_forbidden
from trainwarden.terminal import warn


class Kept:
    """A user who may not read the ConfigMap gets nothing, and a warning if that matters."""

    def __init__(self, session: Session, job: Job) -> None:
        self._job = job
        self._data: Mapping[str, str] = {}
        # A deleted job's copy belongs to its record.
        name = record_name_of(job) if job.deletion else job.name
        selector = f"metadata.name={errors_name(name)}"
        with suppress_forbidden() as self._refusals:
            listed = session.each(CONFIG_MAPS, ConfigMap, job.namespace, fieldSelector=selector)
            # Other operators keep no logs.
            for each in () if job.judged else listed:
                is_of_record = (each.owner.kind, each.owner.name) == (JOB_RECORDS.kind, name)
                if is_of_record if job.deletion else each.owner.uid == job.metadata.uid:
                    self._data = each.data
        self.ends: Sequence[KeptEnd] = list(kept_ends_in(self._data))

    def traceback(self) -> tuple[str, ...]:
        """That of the job's root cause."""
        cause = self._job.state.run.root_cause
        return self._entry(cause.log_key) if cause and cause.log_key else ()

    def stacks(self) -> tuple[str, ...]:
        return self._entry(STACKS_KEY)

    def warn_if_refused(self) -> None:
        if self._refusals:
            warn(self._refusals.pop().message)

    def _entry(self, key: str) -> tuple[str, ...]:
        self.warn_if_refused()
        # An earlier release may have written it, and knew fewer secrets.
        return tuple(mask(self._data.get(key, "").partition("\n\n")[2]).splitlines())
