"""Runs controllers behind the gateway, and brings faults down on them while jobs arrive."""

import random
import signal
import time
from collections import Counter
from contextlib import ExitStack

from controller.kube.errors import ApiError, KubeError
from controller.kube.resources import LEASES
from tests.support.chaos.gateway import Gateway
from tests.support.controller import Controller
from tests.support.health import Account, shipped_grants
from tests.support.waiting import eventually

_LEASE_GRANTS = {(verb, LEASES.group, LEASES.plural) for verb in ("get", "create", "update")}
# Those that a process lives through.
SURVIVABLE = ("cut_watches", "silence_watches", "compact_etcd", "rotate_tokens", "restart_api")
FATAL = ("kill_leader", "freeze_leader")


class Storm:
    """With `replicas` above one they elect a leader, and one that exits is started again."""

    def __init__(self, cluster, api, seed, replicas):
        self.random = random.Random(seed)
        self.faults = Counter()
        self.audit_log = cluster.audit_log
        self._cluster, self._api = cluster, api
        self.gateway = Gateway(cluster, seed)
        grants = shipped_grants() | _LEASE_GRANTS
        self._accounts = [Account(cluster, api.namespace, grants) for _ in range(replicas)]
        flags = [f"--namespace={api.namespace}"]
        if replicas > 1:
            flags += ["--leader-elect", f"--leader-election-namespace={api.namespace}"]
        self.controllers = []
        for account in self._accounts:
            account.rotate()  # To a token that the next rotation can end.
            kubeconfig = self.gateway.kubeconfig(account.kubeconfig)
            self.controllers.append(Controller(cluster, *flags, kubeconfig=kubeconfig))
            self.controllers[-1].user = account.user

    def __enter__(self):
        with ExitStack() as cleanup:
            cleanup.enter_context(self.gateway)
            for controller in self.controllers:
                cleanup.enter_context(controller)
            cleanup.callback(self._exited)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *failure):
        self._cleanup.__exit__(*failure)

    def submit(self, cases):
        for case in cases:
            eventually(lambda case=case: self._submit(case.document))

    def rage(self, cases, faults, driver):
        """Starts the cases in batches, with one fault after each, in a seeded order.

        Those with a script must run already, so that their pods are lost just as a fault comes.
        """
        faults = self.random.sample(faults, len(faults))
        self.gateway.stormy = True
        cases = self.random.sample(cases, len(cases))
        for position, fault in enumerate(faults):
            self.revive()
            leader = eventually(self._leader)
            batch = cases[position :: len(faults)]
            self.submit(case for case in batch if not case.script)
            driver.cue(batch)
            # Not a wait for anything: it moves the fault to a random point of the work.
            time.sleep(self.random.uniform(0, 1.5))
            getattr(self, f"_{fault}")(leader)
            self.faults[fault] += 1

    def revive(self):
        """Starts the replicas that have exited again, as a kubelet would."""
        for controller in self._exited():
            controller.launch()

    def _exited(self):
        """One of several replicas may give up, as when it loses its Lease, but it may not crash."""
        if len(self.controllers) == 1:
            return []
        exited = [each for each in self.controllers if each.process.poll() is not None]
        for controller in exited:
            if (code := controller.wait_for_exit()) != 1 or "\nTraceback" in controller.log:
                raise RuntimeError(f"a controller crashed with code {code}")
        return exited

    def _submit(self, document):
        try:
            return self._api.create(document)
        except KubeError as error:
            return isinstance(error, ApiError) and error.reason == "AlreadyExists"

    def _leader(self, other_than=None):
        self.revive()
        for controller in self.controllers:
            try:
                if controller is not other_than and controller.metric("mpi_operator_is_leader"):
                    return controller
            except (OSError, RuntimeError):
                pass  # It is exiting.
        return None

    def _cut_watches(self, _):
        self.gateway.cut_watches()

    def _silence_watches(self, _):
        self.gateway.silence_watches()

    def _compact_etcd(self, _):
        self._cluster.compact_etcd()
        self.gateway.cut_watches()

    def _rotate_tokens(self, _):
        for account in self._accounts:
            account.rotate()

    def _restart_api(self, _):
        self._cluster.stop_api_server()
        self._cluster.start_api_server()

    def _kill_leader(self, leader):
        leader.kill()
        leader.launch()

    def _freeze_leader(self, leader):
        leader.process.send_signal(signal.SIGSTOP)
        try:
            eventually(lambda: self._leader(other_than=leader), 120)
        finally:
            leader.process.send_signal(signal.SIGCONT)
        assert leader.process.wait(60) == 1
