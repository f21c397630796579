"""The `trainwarden` command and its completion. Subcommands import late, so that help is quick."""

import re
import sys
from collections.abc import Iterator, Sequence
from itertools import chain

import click
from click.shell_completion import BashComplete, FishComplete, ShellComplete, ZshComplete

from trainwarden.actions.commands import cancel, exec_, restart, resubmit, resume, submit, suspend
from trainwarden.convert.command import convert
from trainwarden.demo.command import demo
from trainwarden.doctor.command import doctor
from trainwarden.install.commands import install, manifests, uninstall
from trainwarden.jobs.commands import explain, jobs, stacks, wait
from trainwarden.logs.command import logs
from trainwarden.run.command import run
from trainwarden.sandbox import sandbox
from trainwarden.usage.command import usage
from trainwarden.validate.command import validate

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


class _Group(click.Group):
    """Also takes `-n=team` and `-o=json`, as kubectl does."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        split = (w.split("=", 1) if re.match(r"-[nolc]=", w) else [w] for w in args[:end])
        return super().parse_args(ctx, [*chain.from_iterable(split), *args[end:]])


@click.group(
    cls=_Group,
    commands=[
        run,
        install,
        uninstall,
        manifests,
        sandbox,
        demo,
        jobs,
        explain,
        logs,
        stacks,
        wait,
        usage,
        submit,
        resubmit,
        suspend,
        resume,
        restart,
        cancel,
        exec_,
        validate,
        convert,
        doctor,
        completion,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="trainwarden")
def main() -> None:
    """Run Kubeflow's training jobs, and say why whenever one is stuck."""


def complete_for_kubectl() -> None:
    """kubectl finds this on the PATH, as `kubectl_complete-trainwarden`."""
    click.echo("\n".join(answer_kubectl(main, sys.argv[1:])))
