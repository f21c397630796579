"""What went wrong in another operator's job, seen after the fact."""

from dataclasses import replace

import pytest

from controller.logs.errors.report import read_log
from controller.views.others.clues import NO_CLUES, with_failed_pods
from controller.views.others.judgement import judge, judged
from controller.views.summary import summarize
from controller.views.usage import usage_of
from tests.support.failures import ECHO, log, torchrun_report, traceback
from tests.support.jobs import mpi, pytorch, role, with_gpus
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
    WAIT,
    at,
    condition,
    container,
    ended,
    exited,
    pod,
    running,
    stamp,
    waiting,
)
from tests.support.other_operators import jobs_status
from tests.support.trainjobs import runtime

KEY_ERROR, LOST_PEER = traceback("KeyError: 'x'", rank=2), traceback(ECHO, rank=0)
LOGS = {"j-master-0": LOST_PEER, "j-worker-0": LOST_PEER, "j-worker-1": KEY_ERROR}
CAUSE = "KeyError: 'x' at train.py:8 (worker-1)"
BACKOFF = ("Failed", "", "Job j has failed because it has reached the specified backoff limit")


def trio(restart="Never", **policy):
    return pytorch(roles={"Master": role(1, restart), "Worker": role(2, restart)}, policy=policy)


def restarted(name, code=1, when=-20):
    main = container(running(when + 1), last=exited(code, when), restarts=1)
    return pod(name, "Running", main, spec={"restartPolicy": "OnFailure"})


@pytest.mark.parametrize(
    ("victims", "culprit", "end"),
    [(-12, -10, -11), (-10, -900, -899), (-100, -40, -99), (-5, -905, -4)],
    ids=["victims first", "victims time out later", "culprit exits late", "operator waits"],
)
def test_the_real_error_is_found_among_its_effects(victims, culprit, end):
    pods = [ended("j-master-0", 1, victims), ended("j-worker-0", 1, victims)]
    pods.append(ended("j-worker-1", 1, culprit))

    story = explained(theirs(trio(), "Failed", ended=end), pods, logs=LOGS)

    assert (story.state, story.reason, story.headline) == ("Failed", "ReplicaFailed", CAUSE)
    assert (story.log.pod, story.log.lines[-1]) == ("j-worker-1", "[rank2]: KeyError: 'x'")
    assert "training-operator says (PyTorchJobFailed)" in story.message


def test_a_culprit_that_still_runs_is_found_too():
    pods = [ended("j-master-0", 1), pod("j-worker-0"), pod("j-worker-1")]
    logs = LOGS | {"j-worker-0": "step 1"}
    assert explained(theirs(trio(), "Failed"), pods, logs=logs).headline == CAUSE


def test_after_restarts_in_place_the_previous_logs_have_the_error():
    pods = list(map(restarted, LOGS))

    story = explained(theirs(trio("OnFailure"), "Running"), pods, logs=LOGS)

    assert (story.state, story.restarts, story.log.previous) == ("Running", 3, True)
    assert story.message.startswith("Restarted after worker-1 (rank 2)")
    assert [each.what for each in story.timeline][-3:] == ["Running", "Restarting", "Running"]


def test_without_logs_the_exit_is_shown_or_else_its_termination_message():
    job, peers = theirs(trio(), "Failed"), [ended("j-master-0", 1, -11), pod("j-worker-0")]
    telling = pod("j-worker-1", "Failed", container(exited(1, message=KEY_ERROR)))

    assert explained(job, [*peers, ended("j-worker-1", 3)]).exit_code == 3
    assert explained(job, [*peers, telling]).headline == CAUSE


def test_without_pods_the_operators_own_words_remain_and_are_masked():
    words = "it failed: https://bot:" + "hunter2@example.test"
    story = explained(theirs(mpi(), ("Failed", "BackoffLimitExceeded/", words)), None)

    assert (story.reason, "it failed" in story.message) == ("BackoffLimitExceeded", True)
    assert "hunter2" not in story.message


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        (theirs(trio(), BACKOFF), "BackoffLimitExceeded"),
        (
            theirs(trio(), ("Failed", "", "because it was active longer than specified deadline")),
            "DeadlineExceeded",
        ),
        (theirs(mpi(), ("Failed", "MPIJobEvicted", "1/2 workers are evicted")), "ReplicaFailed"),
        (trainers([], ("Failed", "ReachedMaxRestarts", "m")), "BackoffLimitExceeded"),
        (trainers([], ("Failed", "SomethingNew", "m")), "SomethingNew"),
    ],
)
def test_the_operators_reason_is_given_in_our_terms_where_we_know_it(job, reason):
    assert (explained(job, []).state, explained(job, []).reason) == ("Failed", reason)


def test_events_tell_of_the_pods_that_the_clean_up_has_deleted():
    events = [
        event("ExitedWithCode", "Pod: ns.j-master-0 exited with code 1", type_="Normal"),
        event(
            "OOMKilled", "Error pod j-worker-1 container pytorch exitCode: 137 terminated message: "
        ),
    ]

    story = explained(theirs(trio("OnFailure"), BACKOFF), [], events=events)

    assert (story.failure, story.root_cause.replica) == ("OutOfMemory", "worker-1")


def test_a_victim_is_not_blamed_when_the_culprits_pod_has_been_cleaned_up():
    job = theirs(trio("Never", cleanPodPolicy="Running"), "Failed")

    story = explained(job, [ended("j-master-0", 1)], logs=LOGS)

    assert not story.root_cause.certain
    assert "deleted with their logs" in story.next_step
    assert "set cleanPodPolicy to None" in story.next_step


def test_a_watch_remembers_the_pods_that_failed_before_they_were_deleted():
    seen = with_failed_pods(NO_CLUES, list(map(restarted, LOGS)))
    before = theirs(trio("OnFailure"), "Running")
    asked = judge(before, seen.failed_pods, NOW, seen).questions.logs
    seen = replace(seen, logs={each: read_log(log(LOGS[each.pod]), exit_code=1) for each in asked})

    job = judged(theirs(trio("OnFailure"), BACKOFF), [], NOW, with_failed_pods(seen, []))

    assert summarize(job).headline == CAUSE


@pytest.mark.parametrize(
    ("lost", "words"),
    [
        ([pod("j-worker-1", "Failed", reason="Evicted", message="low on memory")], "was evicted"),
        ([], "was deleted"),
    ],
)
def test_a_lost_pod_explains_its_peers_errors(lost, words):
    pods = [ended("j-master-0", 1), ended("j-worker-0", 1), *lost]

    story = explained(theirs(trio(), "Failed"), pods, logs=LOGS)

    assert story.message.startswith("pod j-worker-1") and words in story.message
    assert story.root_cause is None


def test_an_error_that_the_job_got_over_is_not_why_it_failed():
    evicted = pod("j-master-0", "Failed", reason="Evicted")
    pods = [evicted, pod("j-worker-0"), restarted("j-worker-1", when=-600)]

    assert "was evicted" in explained(theirs(trio(), "Failed"), pods, logs=LOGS).headline


@pytest.mark.parametrize(
    ("master", "reason", "words"),
    [
        (
            pod("j-master-0", "Pending", container(waiting("ErrImagePull"))),
            "ReplicaFailed",
            "image",
        ),
        (pod("j-master-0"), "MasterUnreachable", "gave up waiting"),
    ],
)
def test_workers_that_gave_up_on_the_master_point_at_it(master, reason, words):
    workers = [pod(f"j-worker-{i}", "Failed", init=[container(exited(1), WAIT)]) for i in (0, 1)]

    story = explained(theirs(trio(), "Failed"), [master, *workers])

    assert (story.reason, words in story.message) == (reason, True)


def test_a_launchers_last_pod_has_the_error_and_its_earlier_ones_are_restarts():
    tries = [
        ended(f"j-launcher-{n}", 1, when, created=when - 9) for n, when in (("a", -90), ("b", -9))
    ]
    pods = [*(of_job(each, "j-launcher") for each in tries), pod("j-worker-0"), pod("j-worker-1")]
    job = theirs(mpi(), ("Failed", "BackoffLimitExceeded/", "m"))

    story = explained(job, pods, logs={"j-launcher-a": LOST_PEER, "j-launcher-b": KEY_ERROR})

    assert (story.headline, story.restarts) == ("KeyError: 'x' at train.py:8 (launcher)", 1)


@pytest.mark.parametrize("template", [runtime(), None], ids=["runtime", "no runtime"])
def test_a_trainjobs_error_is_found_in_jobsets_pods(template):
    pods = [of_jobset(ended(f"j-node-0-{index}-abcde", 1)) for index in (0, 1)]
    job = trainers(jobs_status(node="failed"), ("Failed", "FailedJobs", "m"), runtime=template)

    story = explained(job, pods, logs={pods[0].name: LOST_PEER, pods[1].name: KEY_ERROR})

    assert story.headline == "KeyError: 'x' at train.py:8 (node-0-1)"


@pytest.mark.parametrize(
    ("master_log", "worker", "words"),
    [
        ("done", ended("j-worker-1", 0), ""),
        ("done", ended("j-worker-1", 1), "doubtful: worker-1 (rank 2)"),
        ("done", restarted("j-worker-1"), "doubtful: worker-1 (rank 2)"),
        ("done", ended("j-worker-1", 1, when=-1), "After the end, worker-1"),
        ("done", pod("j-worker-1", "Pending"), "1 replica had not started"),
        (f"{KEY_ERROR}\n{torchrun_report(1)}", ended("j-worker-1", 0), "its log ends with a crash"),
    ],
    ids=["true", "peer failed", "peer restarted", "late", "never started", "hidden by a pipe"],
)
def test_a_success_stays_one_with_a_warning_if_it_is_doubtful(master_log, worker, words):
    pods = [ended("j-master-0", 0), ended("j-worker-0", 0), worker]
    logs = {"j-master-0": master_log, "j-worker-1": KEY_ERROR if words else "done"}

    story = explained(theirs(trio(), "Succeeded"), pods, logs=logs)

    assert story.state == "Succeeded"
    assert words in story.message and bool(words) == bool(story.message)


def test_pods_that_the_clean_up_has_deleted_cast_no_doubt():
    job = theirs(trio(cleanPodPolicy="Running"), "Succeeded")
    stopping = pod("j-worker-0", "Failed", container(exited(143, -3)), deleted=-4)

    assert explained(job, [ended("j-master-0", 0), stopping]).message == ""


def test_gpus_are_counted_for_the_pods_that_exist_and_idle_ones_are_named():
    roles = {name: role(1, "Never", container=with_gpus()) for name in ("Master", "Worker")}
    since = {"created": CREATED, "conditions": [condition("PodScheduled", when=CREATED)]}
    left = pod("j-worker-0", "Running", container(running(-900)), **since)
    done = pod("j-master-0", "Succeeded", container(exited(0, -400, since=-900)), **since)
    counts = {"Worker": {"succeeded": 1}}
    job = theirs(pytorch(roles=roles), "Succeeded", ended=-400, replicaStatuses=counts)

    usage = usage_of([(settled(job, [done, left]), [done, left])], NOW)

    seconds = {cause: round(hours * 3600, -1) for cause, hours in usage.gpu_hours.lost.items()}
    assert seconds == {"Starting": 200, "AfterTheEnd": 400}
    assert [(each.gpus, each.since) for each in usage.idle] == [(1, at(-400))]
    assert "`kubectl delete pytorchjob j -n ns`" in explained(job, [done, left]).next_step


def test_the_time_that_no_pod_remembers_is_shown_as_unknown():
    pods = [pod(name, created=-100) for name in LOGS]

    story = explained(theirs(trio(), "Running"), pods)

    assert [each.state for each in story.spans] == ["Unknown", "Starting", "Running"]


def test_the_advice_for_a_deleted_pod_does_not_send_the_user_to_its_log():
    pods = [ended("j-master-0", 1), ended("j-worker-0", 1)]

    advice = explained(theirs(trio(), "Failed"), pods, logs=LOGS).next_step

    assert "what deleted that pod" in advice and "trainwarden logs" not in advice


@pytest.mark.parametrize("reason", ["BackoffLimitExceeded", "DeadlineExceeded"])
def test_a_trainjob_that_has_lost_its_pods_gets_the_reason_of_its_batch_job(reason):
    words = "jobset failed due to one or more job failures (first failed job: j-node-0)"
    job = trainers(jobs_status(node="failed"), ("Failed", "FailedJobs", words))
    of_earlier_run = event("PodFailurePolicy", "m", about=("Job", "j-node-0", "u"), when=-2000)
    events = [of_earlier_run, event(reason, "m", about=("Job", "j-node-0", "v"))]

    assert explained(job, [], events=events).reason == reason
    assert explained(job, [], events=[of_earlier_run]).reason == "ReplicaFailed"


def node(index, state, phase="Failed", suffix="first", created=CREATED, **more):
    name = f"j-node-0-{index}-{suffix}"
    return of_jobset(pod(name, phase, container(state, "node"), created=created, **more))


CRASHED = {"terminated": exited(1, -20)["terminated"] | {"startedAt": stamp(-990)}}
REPLACEMENTS = [node(i, waiting("ContainerCreating"), "Pending", "next", -9) for i in (0, 1)]


@pytest.mark.parametrize("replacements", [[], REPLACEMENTS], ids=["in back-off", "replaced"])
def test_a_trainjob_whose_job_replaces_failed_pods_is_restarting(replacements):
    pods = [node(0, CRASHED), node(1, CRASHED)]
    logs = {pods[0].name: LOST_PEER, pods[1].name: KEY_ERROR}

    story = explained(trainers(jobs_status(node="")), pods + replacements, logs=logs)

    assert (story.state, story.message.startswith("node-0-1 (rank 2)")) == ("Restarting", True)
    assert [span.state for span in story.spans] == ["Starting", "Running", "Restarting"]
    assert [each.status for each in story.replicas].count("Exited 1, replaced") == len(replacements)


@pytest.mark.parametrize(
    "pods",
    [
        [node(0, running(-990), "Running"), node(1, exited(1, -1))],
        [node(0, running(-990), "Running", deleted=-19), node(1, CRASHED)],
        [node(1, CRASHED)],
    ],
    ids=["undecided", "stopping", "stopped"],
)
def test_a_trainjob_whose_job_may_give_up_is_neither_restarting_nor_new(pods):
    assert explained(trainers(jobs_status(node=""), runtime=runtime()), pods).state == "Running"
