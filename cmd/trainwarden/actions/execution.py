"""`trainwarden exec`. kubectl carries the streams, with its terminal handling and its logins."""

import os
import shlex
import shutil
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import click

from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.text import name_some
from controller.views.pods import main_container, short_name
from controller.views.summary import summarize
from trainwarden.jobs.history import locate_present
from trainwarden.jobs.judging import judged_now
from trainwarden.jobs.ranks import replica_names
from trainwarden.options import job_argument, replica_option, with_cluster
from trainwarden.session import Session
from trainwarden.terminal import CommandError, NoAnswerError, replica_prefix, safe, warn

_SHELL = ("sh", "-c", "command -v bash >/dev/null && exec bash || exec sh")
_PARALLEL_COMMANDS = 16


@click.command("exec")
@job_argument
@click.argument("command", nargs=-1)
@replica_option
@click.option("-c", "--container", help="Without it: the main one.")
@click.option("-i", "--stdin", is_flag=True, help="Pass standard input on, to one replica.")
@click.option("-t", "--tty", is_flag=True, help="With -i: as a terminal.")
@click.option("--dry-run", is_flag=True, help="Only print the kubectl commands.")
@with_cluster
def exec_(
    session: Session,
    name: str,
    *,
    command: Sequence[str],
    replica: Sequence[str],
    container: str | None,
    stdin: bool,
    tty: bool,
    dry_run: bool,
) -> None:
    """Open a shell in a job's first replica, or run `-- COMMAND` in all. It needs kubectl."""
    job, of_pod = locate_present(session, name)
    [job] = judged_now(session, [job])
    pods = _running(session, job, (of_pod, *replica), container, all_of_them=bool(command))
    if not command:
        command, stdin, tty = _SHELL, True, sys.stdin.isatty()
    if stdin and len(pods) > 1:
        raise click.UsageError("-i is for one replica; choose it with --replica")
    where = {"kubeconfig": session.kubeconfig, "context": session.context}
    flags = [f"--{flag}={value}" for flag, value in where.items() if value]
    flags += [f"--namespace={job.namespace}", *["--stdin"] * stdin, *["--tty"] * tty]
    commands = {
        short_name(job, pod): [
            *("kubectl", "exec", *flags, f"--container={container or main_container(job, pod)}"),
            *(pod.name, "--", *command),
        ]
        for pod in pods
    }
    if dry_run:
        click.echo("\n".join(safe(shlex.join(words)) for words in commands.values()))
    elif shutil.which("kubectl") is None:
        raise NoAnswerError("exec needs kubectl, which is not on the PATH")
    elif len(commands) > 1:
        _run_in_all(commands)
    else:
        [(only, words)] = commands.items()
        if only not in (of_pod, *replica):
            click.echo(f"In {safe(only)}", err=True)
        os.execvp(words[0], words)


def _running(
    session: Session, job: Job, words: Sequence[str], container: str | None, *, all_of_them: bool
) -> list[Pod]:
    names = replica_names(job, words)
    pods = [pod for pod in session.pods_of(job, names) if not pod.ended]

    def runs(pod: Pod) -> bool:
        wanted = container or main_container(job, pod)
        return any(each.name == wanted and each.state.running for each in pod.all_statuses)

    if not (running := list(filter(runs, pods))):
        which = f" named {', '.join(sorted(names))}" if names else ""
        what = f"container {container}" if container else "replica"
        raise NoAnswerError(
            f"{job.name} has no running {what}{which}. It is {summarize(job).state}"
        )
    if all_of_them and (idle := [short_name(job, pod) for pod in pods if not runs(pod)]):
        warn(f"left out, since not running: {name_some(idle, 10)}")
    return running if all_of_them else running[:1]


def _run_in_all(commands: Mapping[str, Sequence[str]]) -> None:
    output = threading.Lock()

    def run(replica: str) -> int:
        with subprocess.Popen(
            commands[replica],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                with output:
                    click.echo(f"{replica_prefix(replica)} {safe(line.rstrip())}")
        return process.returncode

    pool = ThreadPoolExecutor(_PARALLEL_COMMANDS)
    try:
        codes = dict(zip(commands, pool.map(run, commands), strict=True))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    if failed := [replica for replica, code in codes.items() if code]:
        raise CommandError(f"the command failed in {name_some(failed, 10)}")
