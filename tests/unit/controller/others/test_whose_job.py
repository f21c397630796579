"""Which operator runs a job, and which pods are its own."""

from dataclasses import replace as evolve

import pytest
from msgspec.structs import replace

from controller.api.objects import Annotations, Child, Metadata, OwnerReference
from controller.views.others.judgement import judged
from controller.views.pods import job_name_of, main_container, pods_of, replica_called, short_name
from controller.views.summary import summarize
from tests.support.jobs import mpi, pytorch
from tests.support.judging import CREATED, event, of_job, of_jobset, settled, theirs, trainers
from tests.support.observations import NOW, UID, container, parsed, pod, running, status_of
from tests.support.other_operators import MANAGER, jobs_status
from tests.support.trainjobs import runtime

QUOTA = event("FailedCreatePod", "Error creating: exceeded quota: q")


def built_by_us(name):
    found = pod(name)
    return replace(found, metadata=replace(found.metadata, annotations=Annotations("digest")))


@pytest.mark.parametrize(
    ("job", "pods"),
    [
        (parsed(pytorch(), status=status_of("Running"), ran=True), [pod("j-master-0")]),
        (theirs(pytorch(), "Suspended", writers=["trainwarden"]), []),
        (theirs(pytorch(), "Running", writers=[MANAGER, "trainwarden"]), [pod("j-master-0")]),
        (theirs(pytorch()), [built_by_us("j-master-0")]),
        (theirs(pytorch(policy={"managedBy": "kueue.x-k8s.io/multikueue"}), "Running"), []),
        (theirs(pytorch()), []),
    ],
    ids=["stored", "no state yet", "taken over", "no status yet", "MultiKueue", "unseen"],
)
def test_a_job_that_no_other_operator_runs_is_returned_as_it_is(job, pods):
    assert settled(job, pods) is job


@pytest.mark.parametrize(
    ("job", "pods", "clues", "operator"),
    [
        (theirs(pytorch(), "Running"), None, {}, "training-operator"),
        (
            theirs(pytorch(), "Failed", writers=[MANAGER, "trainwarden"]),
            [],
            {},
            "training-operator",
        ),
        (theirs(pytorch()), [pod("j-master-0")], {}, "training-operator"),
        (theirs(pytorch()), [], {"events": [QUOTA]}, "training-operator"),
        (theirs(mpi()), [], {"lacks_trainwarden": True}, "mpi-operator"),
        (trainers(jobs_status(node="")), [], {}, "Kubeflow Trainer"),
    ],
    ids=["status", "ended before us", "pods", "event", "no trainwarden", "no condition"],
)
def test_any_sign_of_another_operator_is_enough(job, pods, clues, operator):
    summary = summarize(settled(job, pods, **clues), NOW)

    assert (summary.operator, summary.by_other_operator) == (operator, True)
    assert summary.state != "Unseen"


def test_our_own_refusal_is_not_taken_for_another_operators():
    job = theirs(pytorch())
    assert settled(job, [], events=[QUOTA, event("FailedUpdateStatus", "denied")]) is job


def test_a_job_can_be_judged_again_when_its_pods_have_changed():
    job, pods = theirs(pytorch(), "Running"), [pod(n) for n in ("j-master-0", "j-worker-0")]
    blocked = judged(job, pods, NOW)
    pods.append(pod("j-worker-1"))

    assert summarize(blocked).state == "Blocked"
    assert judged(blocked, pods, NOW) == judged(job, pods, NOW)


def test_jobsets_pods_go_by_their_index_and_have_trainers_main_container():
    job = trainers(jobs_status(node="ready"), runtime=runtime())
    containers = container(running(), "proxy"), container(running(), "node")
    pods = [of_jobset(pod(f"j-node-0-{i}-abcde", "Running", *containers)) for i in (10, 9)]

    assert [short_name(job, each) for each in pods_of(job, pods)] == ["node-0-9", "node-0-10"]
    assert (job_name_of(pods[0]), main_container(job, pods[0])) == ("j", "node")


@pytest.mark.parametrize("template", [runtime(), None])
def test_a_jobsets_pod_is_found_by_its_name_alone(template):
    job = trainers(jobs_status(node="ready"), runtime=template)

    assert replica_called(job, "j-node-0-1-x7k2p") == "node-0-1"
    assert replica_called(job, "j-other") == ""


def test_no_job_takes_the_pods_of_a_namesake():
    launcher, node = of_job(pod("j-launcher-a"), "j-launcher"), of_jobset(pod("j-node-0-0-abcde"))
    earlier = [
        of_job(pod("j-launcher-b", created=CREATED - 1), "j-launcher"),
        of_jobset(pod("j-node-0-1-abcde", created=CREATED - 1)),
    ]
    everyone = [launcher, node, *earlier]

    assert pods_of(theirs(mpi(), "Running"), everyone) == [launcher]
    assert pods_of(trainers(jobs_status(node="")), everyone) == [node]
    assert pods_of(theirs(pytorch(), "Running"), everyone) == []


@pytest.mark.parametrize(
    ("owner", "uid", "is_own"),
    [
        (UID, "uid-of-the-jobset", True),
        (UID, "a later one", False),
        ("", "uid-of-the-jobset", False),
    ],
)
def test_a_jobset_that_can_be_read_settles_whose_a_pod_is(owner, uid, is_own):
    owners = (OwnerReference("TrainJob", "j", owner, controller=True),) if owner else ()
    jobset = Child(Metadata("j", uid=uid, owner_references=owners))
    job = evolve(trainers(jobs_status(node="")), namesake=jobset)

    assert bool(pods_of(job, [of_jobset(pod("j-node-0-0-abcde"))])) == is_own
