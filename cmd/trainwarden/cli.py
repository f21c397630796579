"""The `trainwarden` command: its list of subcommands, and their completion."""

import re
import sys
from itertools import chain
from pkgutil import resolve_name

import click
from click.shell_completion import BashComplete, FishComplete, ShellComplete, ZshComplete

# Where each subcommand is defined, and its line in the help. Only the one that runs is imported,
# so that help and completion are quick.
_COMMANDS = {
    "cancel": ("actions.changes:cancel", "End jobs and free their GPUs, but keep their logs."),
    "checkpoint": ("actions.changes:checkpoint", "Save a checkpoint now, and train on."),
    "convert": ("convert.manifest:convert", "Print a job as a TrainJob and its TrainingRuntime."),
    "demo": ("demo.command:demo", "Train and diagnose six jobs on a local cluster."),
    "doctor": (
        "doctor.command:doctor",
        "Check that the cluster can run jobs, and say what to fix.",
    ),
    "exec": ("actions.execution:exec_", "Open a shell in a replica, or run a command in all."),
    "explain": ("explain:explain", "Say what a job is doing and why, or explain a saved log."),
    "install": ("install.installing:install", "Install or upgrade the controller."),
    "jobs": ("jobs.listing:jobs", "List jobs, with the cause of each that is stuck or failed."),
    "logs": ("logs.command:logs", "Print the logs of a job's replicas, merged by time."),
    "manifests": ("install.installing:manifests", "Print the controller's objects, or the CRDs."),
    "restart": ("actions.changes:restart", "Replace all pods of running jobs."),
    "resubmit": ("actions.resubmit:resubmit", "Run a job again under a new name."),
    "resume": ("actions.changes:resume", "Run suspended jobs again."),
    "run": ("run.command:run", "Run the controller, in a pod or against a kubeconfig."),
    "sandbox": ("sandbox:sandbox", "Keep a local Kubernetes cluster up, until Ctrl-C."),
    "stacks": ("jobs.stacks:stacks", "Print every rank's Python stack."),
    "submit": ("actions.submit:submit", "Check the jobs in files, and create them."),
    "suspend": ("actions.changes:suspend", "Delete the pods of jobs until `resume`."),
    "ui": ("ui.command:ui", "Serve a read-only web page of jobs on this machine."),
    "uninstall": ("install.installing:uninstall", "Remove the controller, and keep every job."),
    "usage": ("usage:usage", "Say where the GPU time went, and who holds idle GPUs."),
    "validate": ("validate.validation:validate", "Check the jobs in files, and change nothing."),
    "wait": ("jobs.waiting:wait", "Wait for jobs to end."),
}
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


class _Group(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Also takes `-n=team` and `-o=json`, as kubectl does."""
        end = args.index("--") if "--" in args else len(args)
        split = (w.split("=", 1) if re.match(r"-[nolc]=", w) else [w] for w in args[:end])
        return super().parse_args(ctx, [*chain.from_iterable(split), *args[end:]])

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Imports the real subcommand. The group itself holds only its name and summary."""
        name, command, rest = super().resolve_command(ctx, args)
        try:
            if name in _COMMANDS:
                command = resolve_name(f"trainwarden.{_COMMANDS[name][0]}")
        except ModuleNotFoundError as error:
            if error.name != "rattler":
                raise
            if not ctx.resilient_parsing:  # Completion prints no errors.
                raise click.ClickException(
                    "a local cluster needs the extra `local`, which is not installed. "
                    "In a clone of trainwarden, run: pip install '.[local]'"
                ) from None
        return name, command, rest


@click.group(
    cls=_Group,
    commands=[completion, *(click.Command(n, short_help=s) for n, (_, s) in _COMMANDS.items())],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="trainwarden")
def main() -> None:
    """Run Kubeflow's training jobs, and say why whenever one is stuck."""


def complete_for_kubectl() -> None:
    """kubectl finds this on the PATH, as `kubectl_complete-trainwarden`."""
    *before, begun = sys.argv[1:] or [""]
    items = ShellComplete(main, {}, "kubectl-trainwarden", "").get_completions(before, begun)
    words = [item.value for item in items if item.type == "plain"]
    click.echo("\n".join((*words, _WITH_FILES if len(words) < len(items) else _WITHOUT_FILES)))
