"""`trainwarden demo`: the examples on a local cluster, from its start to its removal."""

import signal
import sys

import click

from trainwarden.sandbox import local_cluster, require_installer


@click.command()
@click.option("--simulated", is_flag=True, help="Only report pod states; execute nothing.")
def demo(simulated: bool) -> None:
    """Train three jobs on a local cluster, one through a hang, and diagnose two broken ones."""
    require_installer()
    from rich.console import Console

    from localcluster import Nodes
    from trainwarden.demo.acts import ACTS, IMAGES, LATER_IMAGES, Stage, simulated_script
    from trainwarden.demo.controller import running_controller
    from trainwarden.demo.screen import Screen

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    console = Console(highlight=False)
    screen = Screen(console)
    with local_cluster(
        console,
        simulated=simulated,
        images=IMAGES,
        later_images=LATER_IMAGES,
        script=simulated_script,
    ) as cluster:
        try:
            screen.say("Starting the controller")
            with running_controller(cluster) as check, Stage(cluster, screen, check) as stage:
                surprises = [act.name for act in ACTS if not stage.play(act)]
        finally:
            screen.say("")
            screen.say("Removing the cluster")
    if surprises:
        raise click.ClickException(f"these jobs did not do as expected: {', '.join(surprises)}")
    screen.say(f"All {len(ACTS)} jobs did as expected.", style="bold green")
    if cluster.node_kind is not Nodes.REAL:
        screen.say("The nodes were simulated, so nothing was executed.", style="yellow")
    screen.say("`trainwarden sandbox` keeps a cluster up for jobs of your own.")
