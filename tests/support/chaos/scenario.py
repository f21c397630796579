"""The chaos test itself."""

from contextlib import contextmanager

from localcluster import Cluster, Nodes
from tests.support.api import Api
from tests.support.chaos import verdict, workload
from tests.support.chaos.driver import Driver
from tests.support.chaos.storm import Storm
from tests.support.chaos.witness import Witness
from tests.support.controller import install
from tests.support.lifecycle import becomes
from tests.support.tiers import needed_by

# A silent watch is given up after two minutes at most.
TIMEOUT = 400


@contextmanager
def stage(seed, replicas, jobs=200):
    """Yields the storm, and a function that runs one round of jobs and checks it."""
    with (
        needed_by("integration"),
        Cluster(Nodes.SIMULATED, audit=True) as cluster,
        Api(cluster.kubeconfig, "default") as api,
    ):
        install(cluster)
        everything = []
        with Storm(cluster, api, seed, replicas) as storm, Witness(api) as witness:

            def play(faults, *, mend_watches):
                cases = workload.cases(storm.random, jobs, f"r{len(everything) // jobs}")
                everything.extend(cases)
                with Driver(cluster, api, witness, cases, seed) as driver:
                    storm.submit(case for case in cases if case.script)
                    becomes(driver.not_started, [], TIMEOUT)
                    storm.rage(cases, faults, driver)
                    if mend_watches:
                        storm.gateway.cut_watches()
                    verdict.wait_for_endings(storm, witness, driver, cases, TIMEOUT)
                verdict.check_cleanup(storm, api, TIMEOUT)
                verdict.check_endings(witness, cases)
                verdict.check_restarts_in_place(witness, cases)

            yield storm, play
            storm.gateway.stormy = False
        excused = verdict.check_requests(storm, everything)
    assert len(storm.gateway.faults) == 4, "a fault of the gateway's never came"
    print(f"{len(everything)} jobs, {excused} writes excused,", storm.faults, storm.gateway.faults)
