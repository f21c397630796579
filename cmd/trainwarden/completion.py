"""`trainwarden completion`, and the same for `kubectl trainwarden`."""

from collections.abc import Iterator, Sequence

import click
from click.shell_completion import BashComplete, FishComplete, ShellComplete, ZshComplete

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}
# The last line of an answer to kubectl: whether the shell is to offer file names.
_WITH_FILES, _WITHOUT_FILES = ":0", ":4"


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, flags and job names.

    For bash: source <(trainwarden completion bash)
    """
    root = context.find_root().command
    click.echo(_SHELLS[shell](root, {}, "trainwarden", "_TRAINWARDEN_COMPLETE").source())


def answer_kubectl(root: click.Command, words: Sequence[str]) -> Iterator[str]:
    """The lines that complete the last of the words after `kubectl trainwarden`."""
    *before, begun = words or [""]
    items = ShellComplete(root, {}, "kubectl-trainwarden", "").get_completions(before, begun)
    yield from (item.value for item in items if item.type == "plain")
    yield _WITH_FILES if any(item.type != "plain" for item in items) else _WITHOUT_FILES
