"""The settings that a job runs under, and where each came from. No I/O."""

from collections.abc import Iterator

import msgspec

from controller.api import labels
from controller.api.job import Job
from controller.api.recovery import SETTINGS

OF_JOB = "job"


class Setting(msgspec.Struct, frozen=True):
    name: str
    value: str
    # "job", "namespace" or "flag".
    source: str


def settings_of(job: Job) -> Iterator[Setting]:
    """Those that someone has set."""
    policy, fields = job.kind.own_run_policy(job), job.kind.conventions.run_policy_fields
    names = {key: key.removeprefix(labels.OUR_PREFIX) for key in SETTINGS}
    names |= {key: field for key, field in labels.RUN_POLICY_FIELDS.items() if field in fields}
    for key, name in names.items():
        own = job.metadata.annotations.get(key) if key in SETTINGS else policy.get(name)
        if own is not None:
            yield Setting(name, " ".join(str(own).split()), OF_JOB)
        elif default := (job.state.defaults or {}).get(key):
            yield Setting(name, " ".join(default.value.split()), default.source.value)
