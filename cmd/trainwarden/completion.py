"""`trainwarden completion`."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, flags and job names.

    For bash: source <(trainwarden completion bash)
    """
    root = context.find_root().command
    click.echo(_SHELLS[shell](root, {}, "trainwarden", "_TRAINWARDEN_COMPLETE").source())
