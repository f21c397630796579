"""Whose log is kept before it goes, and what `logs` then shows."""

from dataclasses import replace

import pytest
from msgspec.structs import replace as changed

from controller.api.logs import KeptEnd, Run, Slot, kept_ends_in
from controller.api.times import Timer
from controller.lifecycle.decide import decide
from controller.lifecycle.logs.ends import ends_to_keep
from controller.logs.errors.report import MAX_TAIL_BYTES, read_log
from controller.reconcile.logs.keep import HOLD_SECONDS, Ends
from tests.support import observations as o
from tests.support.jobs import job, mpi, pytorch, role
from tests.support.observations import at, container, exited, pod, running
from trainwarden.logs.choosing import latest_runs, previous_runs

RESTARTS = {"restartPolicy": "OnFailure"}
SUSPENDED = {"suspend": True}


def pair(restart="OnFailure", *states, **spec):
    document = pytorch(roles={"Master": role(1, restart), "Worker": role(1, restart)}, **spec)
    return o.parsed(document, status=o.status_of(*states or ["Running"]), ran=True)


def decided(job, *pods, says=None, **more):
    """Decides once every log has been read. `says` has the last line of some pods."""
    seen = o.observe(job, *pods, keeps_logs=True, logs={}, waiting_for_logs_since=at(-60), **more)
    for _ in range(3):
        for request in decide(seen).log_requests:
            line = f"{o.stamp(-10)} {(says or {}).get(request.pod, '')}\n"
            seen.logs[request] = read_log(line.encode(), exit_code=request.exit_code)
    return seen, decide(seen)


def wanted(job, *pods, **more):
    ends = ends_to_keep(*decided(job, *pods, **more), Timer(o.NOW))
    return {each.slot: (each.run.replica, each.run.exit_code, each.is_doomed) for each in ends}


def restarted(name, code=1, when=-10):
    status = container(running(when + 1), last=exited(code, when), restarts=1)
    return pod(name, "Running", status, spec=RESTARTS)


def marked(found, **marks):
    annotations = changed(found.metadata.annotations, **marks)
    return changed(found, metadata=changed(found.metadata, annotations=annotations))


def test_a_healthy_job_keeps_nothing():
    assert wanted(pair(), pod("j-master-0"), pod("j-worker-0")) == {}


def test_a_failed_pod_that_stays_has_its_own_log():
    assert wanted(pair("Never"), pod("j-master-0"), o.ended("j-worker-0", 1)) == {}


def test_a_suspension_waits_for_the_leads_log_and_no_other():
    suspended = pair("OnFailure", "Suspended", policy=SUSPENDED)
    pods = pod("j-master-0"), pod("j-worker-0")
    assert wanted(suspended, *pods) == {Slot.LEAD: ("master-0", None, True)}

    seen, plan = decided(suspended, *pods)
    assert ends_to_keep(replace(seen, keeps_logs=False), plan, Timer(o.NOW)) == []


def test_the_lead_is_a_worker_and_no_parameter_server():
    roles = {"PS": role(), "Worker": role(2)}
    document = job("TFJob", "tfReplicaSpecs", "tensorflow", "j", roles, policy=SUSPENDED)
    status = container(running(), "tensorflow")
    pods = (pod(f"j-{name}", "Running", status) for name in ("ps-0", "worker-0", "worker-1"))

    found = wanted(o.parsed(document, status=o.status_of("Suspended")), *pods)

    assert found == {Slot.LEAD: ("worker-0", None, True)}


def test_a_launcher_is_kept_before_its_job_is_suspended():
    suspended = o.parsed(mpi(policy=SUSPENDED), status=o.status_of("Suspended"))
    launching = {"launcher": o.launcher_job(), "launcher_pods": [pod("j-launcher-abcde")]}
    found = wanted(suspended, pod("j-worker-0"), **launching)
    assert found == {Slot.LEAD: ("launcher", None, True)}


@pytest.mark.parametrize("limit", [0, 5])
@pytest.mark.parametrize("error", ["KeyError: 'x'", ""])
def test_a_run_that_the_kubelet_has_replaced_is_kept_at_once(limit, error):
    pods = pod("j-master-0"), restarted("j-worker-0")
    found = wanted(pair(policy={"backoffLimit": limit}), *pods, says={"j-worker-0": error})
    assert found == {Slot.CULPRIT: ("worker-0", 1, False)}


def test_a_victim_never_takes_the_culprits_place():
    says = {"j-worker-0": "KeyError: 'x'", "j-master-0": "RuntimeError: Connection closed by peer"}
    victim = restarted("j-master-0", when=-12)
    seen, plan = decided(pair(), victim, restarted("j-worker-0"), says=says)

    slots = {each.slot: each.run.replica for each in ends_to_keep(seen, plan, Timer(o.NOW))}

    assert slots == {Slot.CULPRIT: "worker-0", Slot.LEAD: "master-0"}
    assert Slot.CULPRIT not in wanted(o.stored(seen.job, plan), victim, says=says)


@pytest.mark.parametrize(
    ("last_words", "marks", "is_culprit"),
    [
        ("KeyError: 'x'", {}, True),
        ("RuntimeError: Connection closed by peer", {}, False),
        ("", {"parked_image": "train:1"}, False),
    ],
)
def test_a_later_run_takes_the_culprits_place_only_by_its_own_error(last_words, marks, is_culprit):
    master, says = pod("j-master-0"), {"j-worker-0": "KeyError: 'x'"}
    seen, plan = decided(pair(), master, restarted("j-worker-0"), says=says)
    second_run = {"terminated": exited(1, -3)["terminated"] | {"startedAt": o.stamp(-10)}}
    again = container(running(-2), last=second_run, restarts=2)
    worker = marked(pod("j-worker-0", "Running", again, spec=RESTARTS), **marks)

    found = wanted(o.stored(seen.job, plan), master, worker, says={"j-worker-0": last_words})

    assert (Slot.CULPRIT in found) == is_culprit


def test_an_exit_that_answers_our_deletion_is_no_failure():
    suspended = pair("OnFailure", "Suspended", policy=SUSPENDED)
    pods = (o.ended(name, 143, deleted=-20) for name in ("j-master-0", "j-worker-0"))
    assert wanted(suspended, *pods) == {Slot.LEAD: ("master-0", None, False)}


def test_a_job_that_ended_long_ago_costs_a_new_controller_no_read():
    def failed(when):
        status = o.status_of("Failed", reason="ReplicaFailed", completionTime=o.stamp(when))
        return o.parsed(pytorch(roles={"Master": role(1, "OnFailure")}), status=status)

    assert wanted(failed(-5), restarted("j-master-0"))
    assert not wanted(failed(-200), restarted("j-master-0"))


def about_to_go():
    seen, plan = decided(pair("OnFailure", "Suspended", policy=SUSPENDED), pod("j-master-0"))
    ends = Ends()
    ends.want(found := ends_to_keep(seen, plan, Timer(o.NOW)), o.NOW)
    return ends, found


def test_deletions_wait_for_a_log_but_not_for_long():
    ends, _ = about_to_go()
    assert ends.holds_up_steps(timer := Timer(o.NOW))
    assert timer.wake_at == at(HOLD_SECONDS)
    assert not ends.holds_up_steps(Timer(timer.wake_at))


def test_an_end_is_masked_bounded_and_kept_once():
    ends, found = about_to_go()
    log = "".join(f"{o.stamp(-5)} step {n} password=hunter2 {'é' * 200}\n" for n in range(500))

    entries = {each.key: each.text for each in ends.take({found[0].request: log.encode()})}

    [end] = kept_ends_in(entries)
    assert end.lines[-1] == (at(-5), f"step 499 password=*** {'é' * 200}")
    assert MAX_TAIL_BYTES * 0.9 < len(entries["end-of-lead.log"].encode()) <= MAX_TAIL_BYTES
    ends.want(found, at(1))
    assert not ends.requests and not ends.holds_up_steps(Timer(at(1)))


def test_a_log_that_cannot_be_read_overwrites_nothing_and_holds_up_nothing():
    ends, found = about_to_go()
    assert ends.take({found[0].request: b""}) == []
    assert not ends.holds_up_steps(Timer(o.NOW))


def test_a_run_that_is_in_both_slots_counts_once():
    culprit, lead = (end_of(pod("j-master-0"), slot, 1) for slot in Slot)
    assert list(kept_ends_in(lead.entries() | culprit.entries())) == [culprit]


def test_a_damaged_entry_is_left_out():
    assert list(kept_ends_in({"end-of-lead.json": "[", "end-of-culprit.log": "x"})) == []


def end_of(found, slot, code, since=-60, until=-10):
    run = Run(found.name[2:], found.name, found.uid, "pytorch", at(since), code)
    return KeptEnd(slot, run, ((at(until), "last words"),))


def shown(choose, job, pods, ends):
    choice = choose(job, pods, ends, lambda each: each.main_status("pytorch"))
    return [(s.pod.name, s.previous, s.stand_in) for s in choice.sources], choice.ends


def test_the_failed_run_is_shown_beside_a_later_one_only_once_the_job_has_failed():
    worker = restarted("j-worker-0")
    failed, live = end_of(worker, Slot.CULPRIT, 1), [("j-worker-0", False, None)]

    assert shown(latest_runs, pair(), [worker], [failed]) == (live, [])
    assert shown(latest_runs, pair("OnFailure", "Failed"), [worker], [failed]) == (live, [failed])
    assert shown(previous_runs, pair(), [worker], [failed]) == ([("j-worker-0", True, failed)], [])


def test_an_end_never_stands_in_for_another_run():
    worker = restarted("j-worker-0")
    older = end_of(worker, Slot.CULPRIT, 1, since=-500)
    assert shown(previous_runs, pair(), [worker], [older]) == (
        [("j-worker-0", True, None)],
        [older],
    )


def test_a_run_is_shown_once_when_its_pod_ended_before_the_next_began():
    never_began = {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}
    worker = pod("j-worker-0", "Failed", container(never_began, last=exited(1), restarts=1))
    ends = [end_of(worker, Slot.CULPRIT, 1), end_of(worker, Slot.LEAD, 1, since=-500)]

    found = shown(latest_runs, pair("OnFailure", "Failed"), [worker], ends)

    assert found == ([("j-worker-0", False, ends[0])], [])


def test_a_suspended_job_shows_its_last_run_and_before_that_the_one_that_failed():
    failed = end_of(pod("j-master-0", uid="first"), Slot.CULPRIT, 1, -90, -70)
    stopped = end_of(pod("j-master-0", uid="second"), Slot.LEAD, None)
    ends, suspended = [failed, stopped], pair("OnFailure", "Suspended")

    assert shown(latest_runs, suspended, [], ends) == ([], [stopped])
    assert shown(previous_runs, suspended, [], ends) == ([], [failed])
    assert shown(previous_runs, pair(), [pod("j-master-0")], ends) == ([], [stopped, failed])
    assert shown(latest_runs, pair("OnFailure", "Succeeded"), [], ends) == ([], [])


def test_previous_shows_the_failed_run_of_a_job_that_never_restarted():
    pods = [pod("j-master-0"), o.ended("j-worker-0", 1)]
    found = shown(previous_runs, pair("Never", "Failed"), pods, [])
    assert found == ([("j-worker-0", False, None)], [])


def test_a_container_that_only_waits_at_the_gate_is_no_run():
    gated = marked(restarted("j-master-0"), attempt_run="0")

    found = wanted(pair("OnFailure", "Suspended", policy=SUSPENDED), gated)

    assert found == {Slot.LEAD: ("master-0", 1, True)}
