"""`trainwarden run`: the controller's flags."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click

from controller.api import labels
from controller.api.cluster import USUAL_SIGNALS
from controller.kinds.master_wait import render
from controller.runtime import logs
from controller.settings import HistorySettings, JobSettings, Settings
from trainwarden.parameters import (
    ACCELERATORS,
    AGE,
    BIND_ADDRESS,
    DOMAIN,
    DURATION,
    NAMESPACE,
    OBJECT_NAME,
    RESOURCES,
    SCHEDULER,
    SCHEMES,
    SIGNALS,
    default_of,
)
from trainwarden.run.compat import IGNORED_KEY, GoFlagsCommand

_DEFAULTS = Settings()
_JOB_DEFAULTS = _DEFAULTS.jobs
_TEMPLATE_FILE = "/etc/config/initContainer.yaml"

log = logging.getLogger(__name__)
option = partial(click.option, show_default=True)


def _as_flag(resources: Mapping[str, str]) -> str:
    return ",".join(map("=".join, resources.items()))


# By annotation, what its value is called and what it is for.
_RECOVERY = {
    labels.RECOVERY: ("auto|off", "Save, resume, end hangs, and retry what a retry can help."),
    labels.RESTART_SCOPE: ("pod|job", "What restarts when a pod fails or is deleted."),
    labels.FAILURE_POLICY: ("rules", "Which failures end a job, are charged, or are free."),
    labels.START_TIMEOUT: ("duration", "Fail a job whose pods have not all started by then."),
    labels.FORCE_DELETE_AFTER: ("duration", "Force out a pod this long past its grace period."),
    labels.SIDECAR_GRACE: ("duration", "Stop a pod this long after its main container ended."),
    labels.TRUST_EXIT_ZERO: ("true|false", "Take exit 0 as a result even just after a lost peer."),
    labels.HANG_TIMEOUT: ("duration|auto", "Treat a job that hangs for this long as failed."),
    labels.PROGRESS_PATTERN: ("regexp", "Only lines that match count as output."),
    labels.AGENT: ("true|false", "Add the agent, which names the rank and line of a hang."),
    labels.RESTART_IN_PLACE: ("true|false", "Keep healthy pods when the whole job restarts."),
    labels.AVOID_BAD_NODES: ("true|false", "Move a job off the nodes that fail it."),
    labels.SAVE_BEFORE_STOP: ("duration", "Wait this long for a save before a planned stop."),
    labels.SAVE_SIGNAL: ("signal", "Ask a script for that save with this signal, such as USR1."),
    labels.SAVE_PERIODICALLY: ("true|false", "Save from time to time if the script saves rarely."),
    labels.RESUME: ("true|false", "Start a later attempt from the job's newest whole checkpoint."),
    labels.TRAINER_STATUS: ("true|false", "Show a TrainJob's progress in status.trainerStatus."),
}
_RUN_POLICY = {
    labels.TTL_AFTER_FINISHED: ("duration", "Delete a job this long after its end."),
    labels.ACTIVE_DEADLINE: ("duration", "Fail a job that has run this long."),
    labels.BACKOFF_LIMIT: ("number", "Fail a job after this many retries."),
    labels.CLEAN_POD_POLICY: ("None|Running|All", "Which pods are deleted when a job ends."),
}


def _default_options(command: Callable[..., None]) -> Callable[..., None]:
    for annotation, (value, help_) in reversed((_RECOVERY | _RUN_POLICY).items()):
        flag = annotation.replace(labels.OUR_PREFIX, "--")
        own = labels.RUN_POLICY_FIELDS.get(annotation, f"the annotation {annotation}")
        help_ += f" The default for jobs without {own}."
        # A boolean may be given without a value, as any other can.
        bare: dict[str, Any] = (
            {"is_flag": False, "flag_value": "true"} if value == "true|false" else {}
        )
        command = option(flag, type=default_of(annotation, value), help=help_, **bare)(command)
    return command


def _positive(_: click.Context, __: click.Parameter, seconds: float | None) -> float | None:
    # Other flags take 0 for "no limit", and here it would delete every record.
    if seconds == 0:
        raise click.BadParameter("must be more than 0; to keep no history, give --no-history")
    return seconds


def _defaults(flags: dict[str, Any], keys: Iterable[str]) -> dict[str, str]:
    names = {key: key.removeprefix(labels.OUR_PREFIX).replace("-", "_") for key in keys}
    return {key: flags[name] for key, name in names.items() if flags[name] is not None}


@click.command(cls=GoFlagsCommand)
@click.version_option(package_name="trainwarden")
@option("--kubeconfig", help="Without it: $KUBECONFIG, the pod's own identity, ~/.kube/config.")
@option("--context", help="The kubeconfig's context, if not its current one.")
@option("--master", help="The API server's URL, in place of the kubeconfig's.")
@option(
    "--namespace",
    type=NAMESPACE,
    envvar="KUBEFLOW_NAMESPACE",
    show_envvar=True,
    help="Serve only this namespace.",
)
@option(
    "--enable-scheme",
    type=click.Choice(SCHEMES, case_sensitive=False),
    multiple=True,
    help="Serve only this kind. May be repeated.",
)
@option("--trainjob", is_flag=True, help="Also serve TrainJob. Stop Kubeflow Trainer first.")
@option(
    "--gang-scheduler-name",
    type=SCHEDULER,
    default="",
    help="volcano, or the name of a scheduler with scheduler-plugins' coscheduling.",
)
@option(
    "--health-probe-bind-address",
    type=BIND_ADDRESS,
    default=":8081",
    help="Serves /livez, /healthz and /readyz. 0 turns it off.",
)
@option(
    "--metrics-bind-address",
    type=BIND_ADDRESS,
    default=":8080",
    help="Serves /metrics. 0 turns it off.",
)
@option(
    "--webhook-bind-address",
    type=BIND_ADDRESS,
    default="0",
    help="Serves the validating webhook of `manifests --webhook`. 0 turns it off.",
)
@option(
    "--kube-api-qps",
    type=float,
    default=0,
    help="Requests per second. 0 leaves the limit to the API server.",
)
@option(
    "--kube-api-burst", type=click.IntRange(min=1), default=100, help="Requests above that rate."
)
@option(
    "--controller-threads",
    type=click.IntRange(1, 256),
    default=_DEFAULTS.threads,
    help="Jobs of one namespace worked on at once.",
)
@option("--leader-elect", is_flag=True, help="Run jobs only while holding a Lease.")
@option(
    "--leader-election-id",
    type=OBJECT_NAME,
    default="",
    help="The Lease's name, if not trainwarden, or <namespace>-trainwarden with --namespace.",
)
@option(
    "--leader-election-namespace",
    type=NAMESPACE,
    default="",
    help="The Lease's namespace, if not the pod's own or the context's.",
)
@option(
    "--cache-sync-timeout",
    type=DURATION,
    default="0",
    help="Exit if the caches have not synced by then. 0 waits, unready.",
)
@option(
    "--blocked-after",
    type=DURATION,
    default=f"{_JOB_DEFAULTS.blocked_after:g}s",
    help="When something that is normal for a moment, like ContainerCreating, shows as Blocked.",
)
@option(
    "--no-progress-after",
    type=DURATION,
    default=f"{_JOB_DEFAULTS.no_progress_after:g}s",
    help="The shortest silence that shows as Blocked. 0 turns that off.",
)
@option("--no-read-logs", is_flag=True, help="Read no pod's log: find no errors and no hangs.")
@option("--no-keep-logs", is_flag=True, help="Keep no failure's log in a ConfigMap.")
@option("--no-history", is_flag=True, help="Write no JobRecord, and delete none.")
@option(
    "--history-max-age",
    type=AGE,
    default=f"{_DEFAULTS.history.max_age / 86400:g}d",
    callback=_positive,
    help="Delete a job's record this long after its end.",
)
@option(
    "--history-max-records",
    type=click.IntRange(min=1),
    default=_DEFAULTS.history.max_records,
    help="For each namespace. The oldest are deleted first.",
)
@option(
    "--history-max-bytes",
    type=click.IntRange(4096, 1024 * 1024),
    default=_DEFAULTS.history.max_bytes,
    help="Of one record. A longer one loses details.",
)
@option("--read-node-health", is_flag=True, help="Read what health checkers say of nodes.")
@option(
    "--unhealthy-node-signals",
    type=SIGNALS,
    default=",".join(map("=".join, USUAL_SIGNALS)),
    help="For that: the labels and conditions that mark a node as unhealthy.",
)
@option(
    "--accelerators",
    type=ACCELERATORS,
    default="",
    help="More extended resources and DeviceClasses to count as GPUs.",
)
@_default_options
@option(
    "--cluster-domain",
    type=DOMAIN,
    default="",
    envvar="CUSTOM_CLUSTER_DOMAIN",
    show_envvar=True,
    help="The DNS domain, if not cluster.local.",
)
@option(
    "--pytorch-init-container-image",
    default=_JOB_DEFAULTS.init_container_image,
    help="In which workers wait for their master. It needs sh, nslookup, sleep and tee.",
)
@option(
    "--pytorch-init-container-max-tries",
    type=click.IntRange(min=1),
    default=_JOB_DEFAULTS.init_container_max_tries,
    help="Look-ups of the master, 2 s apart, in one wait.",
)
@option(
    "--pytorch-init-container-requests",
    type=RESOURCES,
    default=_as_flag(_JOB_DEFAULTS.init_container_resources["requests"]),
    help="Its resource requests.",
)
@option(
    "--pytorch-init-container-limits",
    type=RESOURCES,
    default=_as_flag(_JOB_DEFAULTS.init_container_resources["limits"]),
    help="Its resource limits.",
)
@option(
    "--pytorch-init-container-template-file",
    default=_TEMPLATE_FILE,
    help="If it exists, it replaces that container. In training-operator's format.",
)
@option(
    "--mpi-kubectl-delivery-image",
    default=_JOB_DEFAULTS.kubectl_delivery_image,
    help="Brings kubectl to the launcher of an MPIJob v1.",
)
@option(
    "--mpi-kubectl-delivery-resources",
    type=RESOURCES,
    default=_as_flag(_JOB_DEFAULTS.kubectl_delivery_resources),
    help="That container's requests, and its limits.",
)
@option("--log-format", type=click.Choice(["text", "json"]), default="text", help="Of stderr.")
@option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    help="The least that is logged.",
)
@option(
    "--termination-log",
    default="/dev/termination-log",
    help="If this file exists, the cause of a fatal error is written to it too.",
)
def run(**flags: Any) -> None:
    """Run the controller, in a pod or against a kubeconfig, until SIGTERM or Ctrl-C."""
    # Late, since other commands import this module to read a Deployment's flags.
    from trainwarden.run.serve import serve

    logs.configure(flags["log_format"], flags["log_level"])
    for name in click.get_current_context().meta[IGNORED_KEY]:
        log.warning("Ignoring a flag that has no meaning here", extra={"flag": f"--{name}"})
    serve(flags, settings_of(flags, _read_template(flags)))


def settings_of(flags: dict[str, Any], init_container_template: str | None = None) -> Settings:
    jobs = JobSettings(
        gang_scheduler=flags["gang_scheduler_name"],
        kubectl_delivery_image=flags["mpi_kubectl_delivery_image"],
        kubectl_delivery_resources=flags["mpi_kubectl_delivery_resources"],
        init_container_template=init_container_template,
        recovery_defaults=_defaults(flags, _RECOVERY),
        run_policy_defaults=_defaults(flags, _RUN_POLICY),
        blocked_after=flags["blocked_after"],
        no_progress_after=flags["no_progress_after"] or None,
        read_logs=not flags["no_read_logs"],
        keep_logs=not flags["no_keep_logs"],
        unhealthy_node_signals=flags["unhealthy_node_signals"] if flags["read_node_health"] else (),
        accelerators=flags["accelerators"],
        cluster_domain=flags["cluster_domain"],
        init_container_image=flags["pytorch_init_container_image"],
        init_container_max_tries=flags["pytorch_init_container_max_tries"],
        init_container_resources={
            "requests": flags["pytorch_init_container_requests"],
            "limits": flags["pytorch_init_container_limits"],
        },
    )
    return Settings(
        jobs=jobs,
        history=HistorySettings(
            enabled=not flags["no_history"],
            max_age=flags["history_max_age"],
            max_records=flags["history_max_records"],
            max_bytes=flags["history_max_bytes"],
        ),
        schemes=flags["enable_scheme"] or (),
        trainjob=flags["trainjob"],
        namespace=flags["namespace"] or None,
        leader_elect=flags["leader_elect"],
        lease_name=flags["leader_election_id"],
        lease_namespace=flags["leader_election_namespace"],
        threads=flags["controller_threads"],
        cache_sync_timeout=flags["cache_sync_timeout"] or None,
    )


def _read_template(flags: dict[str, Any]) -> str | None:
    path = flags["pytorch_init_container_template_file"]
    image, tries = flags["pytorch_init_container_image"], flags["pytorch_init_container_max_tries"]
    try:
        data = Path(path).read_bytes()
        template = data.decode(json.detect_encoding(data))
        render(template, "job-master-0", image, tries)
    except OSError as error:
        if path and not (path == _TEMPLATE_FILE and isinstance(error, FileNotFoundError)):
            log.warning("Using the built-in init container", extra={"error": error})
        return None
    except ValueError as error:
        raise click.ClickException(f"{path}: {error}") from None
    return template
