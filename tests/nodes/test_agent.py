"""The agent in pods: under restrictions, behind launchers, and where it cannot run."""

import re

from bench.ddp import ddp_job
from tests.support.examples import TIMEOUT, succeeds
from tests.support.jobs import mpi, pytorch, recovering, role
from tests.support.lifecycle import becomes, event_counts, restarts, uids
from tests.support.real_pods import agent_timeout, runs

IN_PLACE = {"restart_scope": "job", "agent": "true", "restart_in_place": "true"}
MPI_PROGRAM = """
import os, time
from mpi4py import MPI
def load_batch():
    if MPI.COMM_WORLD.rank == 2 and os.environ["TRAINWARDEN_ATTEMPT"] == "1":
        time.sleep(1e6)
load_batch()
MPI.COMM_WORLD.Barrier()
"""


def test_it_restarts_in_place_under_pod_security_restricted(cluster, api, controller):
    level = "pod-security.kubernetes.io/enforce=restricted"
    cluster.kubectl("label", "namespace", api.namespace, level)
    confined = {
        "runAsUser": 1000,
        "runAsNonRoot": True,
        "readOnlyRootFilesystem": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    # In the first attempt one rank fails, and the other takes SIGTERM for a reason to exit with 0.
    program = """
        trap 'echo stopped >> /cache/attempts; exit 0' TERM
        tr '\\0' ' ' < /proc/$$$$/environ | grep -q 'a[.]b=kept' || echo lost a variable
        echo $TRAINWARDEN_ATTEMPT >> /cache/attempts; cat /cache/attempts
        [ $TRAINWARDEN_ATTEMPT = 2 ] && exit 0
        [ ${HOSTNAME##*-} = 1 ] && until nc j-worker-0 8080 </dev/null; do sleep 1; done && exit 7
        httpd -p 8080
        sleep 3600 & wait
    """
    mounts = [{"name": "cache", "mountPath": "/cache"}]
    odd = [{"name": "a.b", "value": "kept"}]
    workers = runs(
        program,
        "OnFailure",
        2,
        container={"securityContext": confined, "volumeMounts": mounts, "env": odd},
        volumes=[{"name": "cache", "emptyDir": {}}],
        terminationGracePeriodSeconds=600,
    )
    job = api.create(recovering(pytorch(roles={"Worker": workers}), recovery="auto"))

    succeeds(api, job)

    assert [api.logs(f"j-worker-{index}") for index in (0, 1)] == ["1\nstopped\n2\n", "1\n2\n"]
    number, [restart] = restarts(api, job)
    assert number == 1
    assert re.search("j-worker-1 .* exited with code 7", restart["cause"])


def test_it_names_a_rank_under_torchrun(api, controller):
    document = ddp_job("j", {"agent": "true", **agent_timeout(10)}, FAULTS="hang@3")
    specs = document["spec"]["pytorchReplicaSpecs"]
    del specs["Worker"]
    specs["Master"]["restartPolicy"], document["spec"]["nprocPerNode"] = "Never", "2"
    [container] = specs["Master"]["template"]["spec"]["containers"]
    container["command"][:0] = ["torchrun", "--no-python"]
    job = api.create(document)

    message = api.wait_for(job, "Failed", "Hung", TIMEOUT)["message"]

    assert re.search(r"master-0 \(rank 1\) is in load_batch .* 1 rank waits for it", message)


def test_a_rank_that_hangs_after_the_others_have_ended_is_stopped(api, controller):
    program = "import os, time\ntime.sleep(1e6 * (os.environ['RANK'] == '0'))"
    main = {"image": "example.test/pytorch:2.13", "command": ["python", "-c", program]}
    both = role(1, "Never", container=main, terminationGracePeriodSeconds=1)
    document = pytorch(roles={"Master": both, "Worker": both})
    document["spec"]["nprocPerNode"] = "1"
    job = api.create(recovering(document, agent="true", **agent_timeout(4)))

    message = api.wait_for(job, "Failed", "Hung", TIMEOUT)["message"]

    assert "master-0 (rank 0) is in <module> (<string>:2)" in message


def test_it_names_a_rank_that_mpirun_started_over_ssh(api, controller):
    image = {"image": "example.test/openmpi:5"}
    mpirun = ["mpirun", "--allow-run-as-root", "-x", "TRAINWARDEN_ATTEMPT", "python3", "-c"]
    roles = {
        "Launcher": role(container={**image, "args": [*mpirun, MPI_PROGRAM]}),
        "Worker": role(3, container=image, terminationGracePeriodSeconds=1),
    }
    job = api.create(recovering(mpi(roles=roles), **IN_PLACE, **agent_timeout(10)))
    api.wait_for(job, "Running", timeout=TIMEOUT)
    workers = {name: uid for name, uid in uids(api, job).items() if "worker" in name}

    succeeds(api, job)

    number, [restart] = restarts(api, job)
    assert number == 1
    assert "worker-2 (rank 2) is in load_batch (<string>:6)" in restart["cause"]
    assert workers.items() <= uids(api, job).items()
    # The launcher has only args.
    assert event_counts(api, job)["AgentNotAdded"] == 1


def test_an_image_without_a_shell_runs_without_it(api, controller):
    main = {
        "image": "example.test/pytorch:2.13",
        "command": ["python", "-c", ""],
        "volumeMounts": [{"name": "nothing", "mountPath": "/bin"}],
    }
    master = role(container=main, volumes=[{"name": "nothing", "emptyDir": {}}])
    job = api.create(recovering(pytorch(roles={"Master": master}), agent="true"))

    succeeds(api, job)

    becomes(lambda: restarts(api, job)[0], 1)
    [restart] = restarts(api, job)[1]
    assert not restart["charged"]
    assert "has no /bin/sh. The job runs without it" in restart["cause"]
