"""`trainwarden sandbox`: a local cluster that stays up until it is interrupted."""

import shlex
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TimeElapsedColumn

from controller.install.manifests import render, to_yaml
from controller.install.runtimes import runtimes
from controller.runtime.logs import escaped
from localcluster import Cluster, ClusterError, Nodes, network
from localcluster.images import WORKLOADS, select_images

_HEALTH_CHECK_SECONDS = 2

simulated_option = click.option(
    "--simulated", is_flag=True, help="Only report pod states; execute nothing."
)


@click.command()
@simulated_option
@click.option(
    "--image",
    "images",
    multiple=True,
    default=("pytorch", "openmpi"),
    show_default=True,
    help="A workload image for the real nodes. May be repeated.",
)
@click.option(
    "--nodes",
    "real_nodes",
    type=int,
    default=1,
    show_default=True,
    help="How many real nodes to start.",
)
def sandbox(simulated: bool, images: Sequence[str], real_nodes: int) -> None:
    """Keep a local Kubernetes cluster up, until Ctrl-C."""
    try:
        select_images(images)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--image") from error
    try:
        network.plan(real_nodes)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--nodes") from error
    if simulated and real_nodes != 1:
        raise click.UsageError("--nodes counts real nodes, so it cannot be used with --simulated")

    console = Console(stderr=True, highlight=False)
    # SIGINT too, which a script's background commands start out ignoring.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    start = local_cluster(console, simulated=simulated, real_nodes=real_nodes, images=images)
    with suppress(KeyboardInterrupt), start as cluster:
        cluster.install_crds(render(crds_only=True, schemes=("trainjob",)))
        cluster.kubectl("apply", "-f=-", stdin=to_yaml(local_runtimes()))
        console.print(
            "The cluster is up, with the CRDs and runtimes, until Ctrl-C. In another shell:"
        )
        click.echo(f"export KUBECONFIG={shlex.quote(str(cluster.kubeconfig))}")
        click.echo(f'export PATH={shlex.quote(str(cluster.kubectl_path.parent))}:"$PATH"')
        console.print("Then start the controller there, and submit jobs with kubectl:")
        console.print(_controller_command(), markup=False, emoji=False, soft_wrap=True)
        while True:
            cluster.check()
            time.sleep(_HEALTH_CHECK_SECONDS)


def local_runtimes() -> list[dict[str, Any]]:
    """Each has the local image of its framework, which --image puts on the node."""
    local = {"torch": "pytorch", "mpi": "openmpi", "jax": "jax", "xgboost": "xgboost"}
    return runtimes({framework: WORKLOADS[name].name for framework, name in local.items()})


def _controller_command() -> str:
    # By its whole path, since the other shell may not have this environment on its PATH.
    script = Path(sys.argv[0]).absolute()
    program = [str(script)] if script.name == "trainwarden" else [sys.executable, "-mtrainwarden"]
    no_listeners = ("--health-probe-bind-address=0", "--metrics-bind-address=0")
    return f"{shlex.join([*program, 'run', '--trainjob', *no_listeners])} &"


@contextmanager
def local_cluster(
    console: Console, *, simulated: bool, real_nodes: int = 1, **options: Any
) -> Iterator[Cluster]:
    """A cluster with a real node if one will start, or else simulated nodes and the reason why.

    It has our CRDs. `options` are those of `Cluster`. A ClusterError, even one that is raised in
    the block, ends the command with its message.
    """

    def start(nodes: Nodes, real_nodes: int = 1) -> Cluster:
        with _install_progress(console) as progress:
            cluster = Cluster(nodes, real_nodes=real_nodes, progress=progress, **options)
            return cleanup.enter_context(cluster)

    def warn(text: str) -> None:
        for line in text.splitlines():
            console.print(escaped(line), style="yellow", markup=False, emoji=False, soft_wrap=True)

    console.print("Starting a local Kubernetes cluster")
    try:
        with ExitStack() as cleanup:
            cluster = None
            if simulated:
                warn("No real node: --simulated was given")
            else:
                try:
                    cluster = start(Nodes.REAL, real_nodes)
                except ClusterError as error:
                    warn(f"No real node: {error}")
            if cluster is None:
                warn("Nodes are simulated: pod states are reported, nothing is executed.")
                cluster = start(Nodes.SIMULATED)
            cluster.install_crds(render(crds_only=True))
            yield cluster
    except ClusterError as error:
        raise click.ClickException(str(error)) from error


@contextmanager
def _install_progress(console: Console) -> Iterator[Callable[[str, int, int | None], None]]:
    """Yield a `localcluster.Progress` that draws a bar per install.

    It holds the terminal only while an install is under way, so the block may go on to use the
    cluster. Where output is not a terminal, it prints a line as each install begins.
    """
    lock = threading.Lock()
    under_way: dict[str, TaskID] = {}
    bars = Progress(
        "Installing {task.description:<14}",
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )

    def report(what: str, done: int, total: int | None) -> None:
        with lock:
            if what not in under_way:
                under_way[what] = bars.add_task(what, total=None)
                bars.start()
                if not console.is_terminal:
                    console.print(f"Installing {what}, once only", highlight=False)
            bars.update(under_way[what], completed=done, total=total)
            if done == total:
                del under_way[what]
                if not under_way:
                    bars.live.stop()

    try:
        yield report
    finally:
        with lock:
            # After a failure, the other installs may still report.
            bars.disable = True
            bars.live.stop()
