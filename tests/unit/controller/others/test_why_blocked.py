"""Why another operator's job cannot go on."""

import msgspec
import pytest

from controller.api.cluster import Workload
from controller.views.job_view import is_training
from controller.views.others.clues import NO_CLUES, with_lost_pods
from controller.views.others.judgement import judge
from tests.support import kueue
from tests.support.failures import traceback
from tests.support.jobs import mpi, pytorch, recovering, role
from tests.support.judging import (
    CREATED,
    event,
    explained,
    of_job,
    of_jobset,
    settled,
    theirs,
    trainers,
)
from tests.support.observations import (
    NOW,
    UID,
    WAIT,
    at,
    condition,
    container,
    ended,
    exited,
    pod,
    running,
    waiting,
)
from tests.support.other_operators import jobs_status
from tests.support.trainjobs import runtime, with_initializer

MASTER = pod("j-master-0", conditions=[condition("Ready")])
WORKERS = [pod("j-worker-0"), pod("j-worker-1")]
PAIR = {"Master": role(), "Worker": role()}
NO_ROOM = 'pods "j-worker-0" is forbidden: exceeded quota: q, requested: pods=1'


def pending(name, state, **options):
    return pod(name, "Pending", container(state), **options)


def unscheduled(name, message):
    why = condition("PodScheduled", "False", reason="Unschedulable", message=message)
    return pod(name, "Pending", conditions=[why], spec={"nodeName": ""})


def node(index, phase="Running", state=None, group="node", **options):
    main = container(state or running(), "node" if group == "node" else group)
    return of_jobset(pod(f"j-{group}-0-{index}-abcde", phase, main), **options)


def in_init(state):
    return pod("j-worker-0", "Pending", init=[container(state, WAIT)])


@pytest.mark.parametrize(
    ("worker", "reason", "words"),
    [
        (pending("j-worker-0", waiting("ImagePullBackOff")), "ImagePullFailed", "the-image"),
        (unscheduled("j-worker-0", "Insufficient nvidia.com/gpu"), "Unschedulable", "nvidia.com"),
        (
            unscheduled("j-worker-0", 'persistentvolumeclaim "d" not found'),
            "MissingDependency",
            '"d"',
        ),
        (
            pending("j-worker-0", waiting("CreateContainerConfigError", 'secret "s" not found')),
            *("ContainerConfigError", 'secret "s"'),
        ),
        (in_init(running()), "PodNotStarted", "waits for the address j-master-0"),
        (in_init(waiting("ErrImagePull")), "ImagePullFailed", "training-operator adds container"),
    ],
)
def test_a_pod_that_cannot_start_blocks_a_job_that_its_operator_calls_running(
    worker, reason, words
):
    story = explained(theirs(pytorch(roles=PAIR), "Running"), [MASTER, worker])

    assert (story.state, story.reason) == ("Blocked", reason)
    assert words in story.message
    assert story.timeline[-1].reason == reason


def test_a_missing_volume_is_named_from_the_pods_own_event():
    stuck = pending("j-worker-0", waiting("ContainerCreating"))
    job, words = theirs(pytorch(roles=PAIR), "Running"), 'secret "keys" not found'
    own, earlier = (
        event("FailedMount", words, about=("Pod", stuck.name, uid)) for uid in (stuck.uid, "old")
    )

    assert explained(job, [MASTER, stuck], events=[earlier]).reason == "ContainerCreating"
    story = explained(job, [MASTER, stuck], events=[own])
    assert (story.reason, words in story.message) == ("FailedMount", True)


def test_a_crash_loop_begins_with_the_error_of_the_previous_run():
    looping = container(waiting("CrashLoopBackOff"), last=exited(1), restarts=4)
    worker = pod("j-worker-0", "Running", looping, spec={"restartPolicy": "OnFailure"})
    logs = {"j-worker-0": traceback("KeyError: 'x'")}

    story = explained(theirs(pytorch(roles=PAIR), "Running"), [MASTER, worker], logs=logs)

    assert (story.reason, story.restarts) == ("CrashLoopBackOff", 4)
    assert story.message.startswith("worker-0 on node node-1: KeyError: 'x' at train.py:8. Then")


@pytest.mark.parametrize(
    ("job", "about", "why", "reason"),
    [
        (theirs(pytorch()), None, ("FailedCreatePod", NO_ROOM), "QuotaExceeded"),
        (
            *(theirs(pytorch()), None),
            *(("FailedCreatePod", 'admission webhook "w" denied the request'), "AdmissionDenied"),
        ),
        (theirs(pytorch()), None, ("FailedCreatePod", 'Pod "p" is invalid: x'), "PodRejected"),
        (theirs(mpi()), None, ("ValidationError", "Found validation errors"), "InvalidSpec"),
        (theirs(mpi()), None, ("ErrResourceExists", "Resource j already exists"), "NameTaken"),
        (
            theirs(mpi(), "Created"),
            ("Job", "j-launcher"),
            ("FailedCreate", NO_ROOM),
            "QuotaExceeded",
        ),
        (
            *(theirs(pytorch(), "Created"), ("PodGroup", "j")),
            *(("Unschedulable", "queue resource quota insufficient"), "GangNotAdmitted"),
        ),
        (
            *(trainers(jobs_status(node="")), ("Job", "j-node-0")),
            *(("FailedCreate", 'failed calling webhook "w"'), "WebhookUnavailable"),
        ),
        (
            *(trainers([], runtime=runtime()), ("JobSet", "j")),
            *(("JobCreationFailed", 'Job.batch "j" is invalid: x'), "PodRejected"),
        ),
        (
            *(trainers([]), None),
            *(("TrainJobResourcesCreationFailed", 'runtime "r" not found'), "MissingDependency"),
        ),
    ],
)
def test_only_an_event_says_why_a_pod_was_never_created(job, about, why, reason):
    subject = (*about, "uid-of-a-child") if about else (job.kind.name, "j", UID)

    story = explained(job, [], events=[event(*why, about=subject)])

    assert (story.state, story.reason, story.since) == ("Blocked", reason, at(-20))
    assert why[1] in story.message


@pytest.mark.parametrize(
    ("events", "words"),
    [
        ([event("FailedCreatePod", NO_ROOM, when=-70)], "No event says why"),
        ([event("FailedCreatePod", NO_ROOM, about=("TFJob", "j", "u"))], "No event says why"),
        (None, "you may not list events"),
    ],
    ids=["overcome", "of a namesake", "forbidden"],
)
def test_a_missing_pod_is_reported_even_if_no_event_explains_it(events, words):
    owner = {"kind": "PyTorchJob", "name": "j", "uid": UID, "controller": True}
    document = msgspec.to_builtins(MASTER)
    document["metadata"]["ownerReferences"] = [owner]
    master = msgspec.convert(document, type(MASTER))

    story = explained(theirs(pytorch(), "Running"), [master], events=events)

    assert story.reason == "PodNotCreated"
    assert "2 replicas (j-worker-0, j-worker-1)" in story.message and words in story.message


def test_a_pod_that_has_just_been_deleted_is_not_yet_missed():
    job = trainers(jobs_status(node=""))
    deletion = event("SuccessfulDelete", "m", about=("Job", "j-node-0", "u"), type_="Normal")
    watched = with_lost_pods(NO_CLUES, [MASTER], [], NOW)

    assert explained(job, []).reason == "PodNotCreated"
    assert explained(job, [], events=[deletion]).reason == ""
    assert judge(job, [], NOW, watched).until == at(30)
    assert judge(job, [], at(31), watched).job.status.phase == "Blocked"


def test_a_new_job_gets_time_for_its_pods_and_is_judged_again_when_that_is_up():
    found = judge(theirs(pytorch(), "Created"), [], at(CREATED + 1), NO_CLUES)

    assert (found.job.status.phase, found.until) == ("Created", at(CREATED + 30))


@pytest.mark.parametrize(("code", "restart"), [(0, "OnFailure"), (1, "Never"), (137, "OnFailure")])
def test_an_mpi_worker_that_has_ended_is_never_replaced(code, restart):
    job = theirs(mpi(roles={"Launcher": role(), "Worker": role(2, restart)}), "Running")
    launcher = of_job(pod("j-launcher-abcde"), "j-launcher")

    story = explained(job, [launcher, WORKERS[0], ended("j-worker-1", code, when=-40)])

    assert (story.reason, "j-worker-1" in story.message) == ("ReplicaEnded", True)


def test_a_job_that_our_validation_would_refuse_is_shown_as_its_operator_runs_it():
    job = theirs(recovering(pytorch(policy={"cleanPodPolicy": "all"}), hang_timeout="x"), "Running")

    story = explained(job, [MASTER, *WORKERS])

    assert job.faults and (story.state, story.message) == ("Running", "")
    assert "ignores trainwarden.io/hang-timeout" in story.warnings[0]
    assert not any(each.name == "hang-timeout" for each in story.settings)


@pytest.mark.parametrize("template", [with_initializer(), None], ids=["runtime", "no runtime"])
def test_a_healthy_trainjob_has_no_condition_and_is_shown_as_it_goes(template):
    def look(pods, **counts):
        job = trainers(jobs_status(**counts), runtime=template, trainer={"numNodes": 2})
        story = explained(job, pods)
        return story.state, story.message, is_training(settled(job, pods), NOW)

    download = node(0, group="dataset-initializer")
    done = {"dataset_initializer": "succeeded", "node": "ready"}
    turn = "dataset-initializer must succeed before node can start"

    assert look([download], dataset_initializer="ready", node="") == ("Created", turn, False)
    assert look([node(0), node(1)], **done) == ("Running", "", True)
    assert look(None, **done)[0] == "Running"
    assert look([node(0)], **done)[0] == "Blocked"


def test_a_jobsets_restarts_are_counted_from_its_pods():
    pods = [node(0, restarts=2), node(1, restarts=2)]
    assert explained(trainers(jobs_status(node="ready"), runtime=runtime()), pods).restarts == 2


@pytest.mark.parametrize(
    ("reserved", "state", "words"),
    [
        (None, "Suspended", "It waits in Kueue's queue team."),
        (("Pending", "insufficient unused quota"), "Suspended", "insufficient unused quota"),
        (("Inadmissible", "LocalQueue team doesn't exist"), "Blocked", "doesn't exist"),
    ],
)
def test_kueues_wait_is_told_as_far_as_its_workload_can_be_read(reserved, state, words):
    document = kueue.queued(pytorch())
    document["metadata"]["uid"] = UID
    workloads = reserved and [
        msgspec.convert(
            kueue.workload_of(document, ("QuotaReserved", "False", *reserved)), Workload
        )
    ]

    story = explained(theirs(document, "Suspended"), [], workloads=workloads)

    assert (story.state, words in story.message) == (state, True)
    assert "kubectl describe workloads" in story.next_step
