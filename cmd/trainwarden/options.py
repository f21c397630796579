"""The flags and arguments that the commands for users share, spelled as kubectl does."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from typing import Any

import click

from trainwarden.exits import NoAnswerError
from trainwarden.parameters import NAMESPACE

Command = Callable[..., None]


def cluster_flags(namespace_help: str) -> Callable[[Command], Command]:
    return partial(with_cluster, namespace_help=namespace_help)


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
        from controller.kube.errors import KubeError
        from trainwarden.session import Session

        try:
            with Session(kubeconfig, context, namespace) as session:
                command(session, **flags)
        except KubeError as error:
            raise NoAnswerError(str(error)) from error

    return connected


json_option = click.option(
    "-o",
    "--output",
    "as_json",
    type=click.Choice(["text", "json"]),
    default="text",
    callback=lambda _, __, value: value == "json",
    help="json is for programs.",
)


def _job_names(context: click.Context, _: click.Parameter, begun: str) -> list[str]:
    from controller.kube.errors import KubeError
    from trainwarden.session import Session

    where = (context.params.get(name) for name in ("kubeconfig", "context", "namespace"))
    with suppress(KubeError), Session(*where, quiet=True) as session:
        return [name for name in session.job_names() if name.startswith(begun)]
    return []


job_argument = click.argument("name", shell_complete=_job_names)
jobs_argument = click.argument("names", nargs=-1, metavar="[NAME]...", shell_complete=_job_names)
selector_option = click.option("-l", "--selector", help="Jobs with these labels, as in sweep=lr.")
replica_option = click.option(
    "--replica", multiple=True, help="Only this: worker-3, worker, or a rank's number. Repeatable."
)
all_namespaces_option = click.option(
    "-A", "--all-namespaces", "everywhere", is_flag=True, help="In every namespace."
)


def output_option(*formats: str, help_: str) -> Callable[[Command], Command]:
    choices = click.Choice(["text", *formats])
    return click.option("-o", "--output", type=choices, default="text", help=help_)
