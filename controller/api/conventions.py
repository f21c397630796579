"""The differences between job APIs that users and their tools can see."""

from dataclasses import dataclass

from controller.api import labels
from controller.kube.resources import Resource


@dataclass(frozen=True, slots=True, kw_only=True)
class Conventions:
    """The defaults are training-operator's."""

    # The backoffLimit of a job that sets none. None allows any number of restarts.
    default_backoff_limit: int | None = None
    # False if the TTL deletes only some of the job's children.
    ttl_deletes_job: bool = True
    # True if a suspended or finished job has a Running condition even though it never ran.
    always_reports_running: bool = False
    # True if a suspended job already gets the children that hold no resources, and its counts.
    prepares_while_suspended: bool = False
    # True if each condition gets an event with the condition's own reason. Otherwise Created
    # and Running get none, and every failure has the reason `<Kind>Failed`.
    events_mirror_conditions: bool = False
    # True if the pods that still run when the job succeeds are counted as succeeded.
    counts_running_as_succeeded: bool = True
    # True if pods, and the job's clock, wait until Volcano has admitted the PodGroup.
    waits_for_volcano: bool = True
    # True if the status counts whole roles, as a JobSet counts its Jobs, and not their pods.
    counts_whole_roles: bool = False
    # True if no pod outlives the job. After a failure they are stopped, which keeps their logs.
    stops_pods_at_end: bool = False
    # False if the API has no place for Created, Running, Restarting and the start time. They are
    # then stored in our annotation.
    shows_progress: bool = True
    # The children that the TTL deletes, if it does not delete the job.
    ttl_deletes: tuple[Resource, ...] = ()
    # Those that the API has, and that can therefore have a default.
    run_policy_fields: tuple[str, ...] = tuple(labels.RUN_POLICY_FIELDS.values())
    # These two are for the command line.
    suspend_field: str = "spec.runPolicy.suspend"
    pods_are_editable: bool = True
