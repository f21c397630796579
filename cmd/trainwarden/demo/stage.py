"""Plays one act of the demo: submits its job, and shows it until it has come to something."""

import time
from collections.abc import Callable
from typing import Self

import click
import yaml

from controller.kube.client import Client
from controller.kube.credentials import load_credentials
from controller.kube.errors import KubeError
from localcluster import Cluster, Nodes
from trainwarden.demo.acts import Act, is_ssh_server
from trainwarden.demo.job import JobReader, State
from trainwarden.demo.screen import Screen

_NAMESPACE = "default"
_POLL_SECONDS = 0.3
# An act takes under a minute; this allows for a machine that is very busy.
_PATIENCE_SECONDS = 300


class Stage:
    """`check` raises if waiting has become pointless."""

    def __init__(self, cluster: Cluster, screen: Screen, check: Callable[[], None]) -> None:
        self._cluster = cluster
        self._screen = screen
        self._check = check
        self._executes = cluster.node_kind is Nodes.REAL
        self._client = Client(load_credentials(str(cluster.kubeconfig)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def play(self, act: Act) -> bool:
        """Whether the job did as expected."""
        if act.needs_later_images and not self._cluster.wait_for_images(0):
            self._screen.say("")
            self._screen.say("Installing PyTorch, once only")
            self._cluster.wait_for_images()
        title = act.title if self._executes else f"{act.title} (simulated nodes)"
        self._screen.heading(title, f"kubectl apply -f examples/{act.file_name}")
        self._cluster.kubectl("apply", f"--namespace={_NAMESPACE}", "-f=-", stdin=act.manifest)
        *_, job = yaml.safe_load_all(act.manifest)
        try:
            state = self._follow(act, JobReader(self._client, _NAMESPACE, job))
        except KubeError as error:
            self._check()
            raise click.ClickException(f"cannot read the job {act.name}: {error}") from error
        if act.expects(state.name, state.reason):
            return True
        expected = "/".join(filter(None, (act.state, act.reason)))
        self._screen.say(f"Expected {expected}, but the job is {state.name}.", style="bold red")
        return False

    def _follow(self, act: Act, job: JobReader) -> State:
        began, shown = time.monotonic(), State()
        with self._screen.live() as show_progress:
            while True:
                # The state first, so that by a job's end all its output has been read.
                state, pods = job.state(), job.pods()
                elapsed = time.monotonic() - began
                show_progress(state, pods, elapsed)
                for pod in pods:
                    if self._executes and not is_ssh_server(pod.labels):
                        replica = pod.name.removeprefix(f"{act.name}-")
                        self._screen.output(replica, job.new_output(pod))
                if state != shown:
                    self._screen.state(state, elapsed)
                    shown = state
                settled = state.is_final or act.expects(state.name, state.reason)
                if settled or elapsed > _PATIENCE_SECONDS:
                    return state
                self._check()
                time.sleep(_POLL_SECONDS)
