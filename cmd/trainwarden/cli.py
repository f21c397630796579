"""The `trainwarden` command. Subcommands import what they need late, so that help is quick."""

import sys

import click

from trainwarden.check import doctor, validate
from trainwarden.completion import answer_kubectl, completion
from trainwarden.demo import demo
from trainwarden.manifests import manifests
from trainwarden.run import run
from trainwarden.sandbox import sandbox
from trainwarden.view import explain, jobs, logs, wait


@click.group(
    commands=[
        run,
        manifests,
        sandbox,
        demo,
        jobs,
        explain,
        logs,
        wait,
        validate,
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
