"""The flags and arguments that the commands for users share, spelled as kubectl does."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce, wraps
from typing import Any

import click

from controller.kube.errors import KubeError
from controller.views.scope import Scope
from trainwarden.parameters import DURATION, NAMESPACE, SCHEDULER, SINCE
from trainwarden.session import Session
from trainwarden.terminal import NoAnswerError

Command = Callable[..., None]
Decorator = Callable[[Command], Command]


def with_cluster(command: Command, namespace_help: str = "Without it: the context's.") -> Command:
    """Adds kubectl's flags, and passes them on as `session`, which connects on first use."""

    @click.option(
        "--kubeconfig",
        help="Without it: $KUBECONFIG, ~/.kube/config, then the pod's ServiceAccount.",
    )
    @click.option("--context", help="The kubeconfig's context, if not its current one.")
    @click.option("-n", "--namespace", type=NAMESPACE, help=namespace_help)
    @wraps(command)
    def connected(
        kubeconfig: str | None, context: str | None, namespace: str | None, **flags: Any
    ) -> None:
        try:
            with Session(kubeconfig, context, namespace) as session:
                command(session, **flags)
        except KubeError as error:
            raise NoAnswerError(str(error)) from error

    return connected


def scope_of(session: Session) -> Scope:
    """Advised commands repeat the flags of `with_cluster` that this one was given."""
    implied = None if session.given_namespace else session.namespace
    return Scope(implied, session.context, session.kubeconfig)


def stacked(*decorators: Decorator) -> Decorator:
    """One decorator that does what these do when they are written in this order."""
    return lambda command: reduce(lambda inner, each: each(inner), reversed(decorators), command)


def output_option(*formats: str, name: str = "output", **more: Any) -> Decorator:
    choices = click.Choice(["text", *formats])
    return click.option("-o", "--output", name, type=choices, default="text", **more)


json_option = output_option(
    "json", name="as_json", callback=lambda _, __, v: v == "json", help="json is for programs."
)


def _job_names(context: click.Context, _: click.Parameter, begun: str) -> list[str]:
    where = (context.params.get(name) for name in ("kubeconfig", "context", "namespace"))
    with suppress(KubeError), Session(*where, quiet=True) as session:
        return [name for name in session.job_names() if name.startswith(begun)]
    return []


# Whether a file can be read is reported together with what is wrong in the other files.
FILE = click.Path(allow_dash=True, readable=False)
files_argument = click.argument("files", nargs=-1, required=True, type=FILE)
job_argument = click.argument("name", shell_complete=_job_names)
optional_job_argument = click.argument("name", required=False, shell_complete=_job_names)
jobs_choice = stacked(
    click.argument("names", nargs=-1, metavar="[NAME]...", shell_complete=_job_names),
    click.option("-l", "--selector", help="Jobs with these labels, as in sweep=lr."),
)
replica_option = click.option(
    "--replica", multiple=True, help="Only this: worker-3, worker, or a rank's number. Repeatable."
)
all_namespaces_option = click.option(
    "-A", "--all-namespaces", "everywhere", is_flag=True, help="In every namespace."
)
since_option = click.option(
    "--since", type=SINCE, help="Leave out jobs that ended before this, as in 7d or 2027-01-31."
)
dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Ask the API server, but change nothing."
)
strict_option = click.option("--strict", is_flag=True, help="Fail on a warning too.")
# These take the rest of click's arguments, such as `help`.
timeout_option = partial(click.option, "--timeout", type=DURATION, show_default=True)
gang_scheduler_option = partial(
    click.option, "--gang-scheduler-name", "gang_scheduler", type=SCHEDULER, default=""
)
