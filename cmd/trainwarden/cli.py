"""The `trainwarden` command. Subcommands import what they need late, so that help is quick."""

import re
import sys
from itertools import chain

import click

from trainwarden.actions.commands import cancel, exec_, restart, resubmit, resume, submit, suspend
from trainwarden.completion import answer_kubectl, completion
from trainwarden.convert.command import convert
from trainwarden.demo.command import demo
from trainwarden.doctor.command import doctor
from trainwarden.install.commands import install, uninstall
from trainwarden.jobs.commands import explain, jobs, stacks, wait
from trainwarden.logs.command import logs
from trainwarden.manifests import manifests
from trainwarden.run.command import run
from trainwarden.sandbox import sandbox
from trainwarden.usage.command import usage
from trainwarden.validate.command import validate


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
