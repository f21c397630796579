"""What must hold afterwards, read from the audit log, a watch of the jobs and the final state."""

import json
from collections import Counter

from controller.api import labels
from controller.kube import resources
from controller.reconcile.execute import MAX_BATCH
from controller.settings import Settings
from tests.support.chaos.witness import KINDS
from tests.support.lifecycle import LABEL, becomes, name_of
from tests.support.waiting import eventually

_CHILDREN = (
    *(resources.PODS, resources.SERVICES),
    *(resources.CONFIG_MAPS, resources.SECRETS, resources.BATCH_JOBS),
)
# One request for each thread that writes: the workers, their helpers and the event recorder.
_MAX_PAST_THE_CHECK = Settings().threads + MAX_BATCH + 1


def wait_for_endings(storm, witness, driver, cases, timeout):
    """The driver's faults are jobs that ended without a whole run, or ran again after one."""

    def all_ended():
        storm.revive()
        waiting = {name_of(case.document) for case in cases} - {*witness.endings, *driver.faults}
        scripts = driver.unfinished()
        assert not waiting and not scripts, "".join(
            f"\n{name} waits until {scripts.get(name, 'it ends')}: {witness.status(name)}"
            f"\n{witness.annotations.get(name, {}).get(labels.STATE)}"
            for name in sorted({*waiting, *scripts})
        )
        return True

    eventually(all_ended, timeout, interval=0.5)
    assert not driver.faults, "".join(f"\n{name}: {why}" for name, why in driver.faults.items())


def check_endings(witness, cases):
    seen = {name: [reasons for reasons, _ in each] for name, each in dict(witness.endings).items()}
    wanted = {name_of(case.document): [(case.ending,)] for case in cases}
    assert {name: seen[name] for name in wanted if seen[name] != wanted[name]} == {}


def check_restarts_in_place(witness, cases):
    charges = {name_of(case.document): case.charges for case in cases if case.charges}
    assert charges, "no job restarted in place"
    for name, wanted in charges.items():
        causes = json.loads(witness.annotations[name].get(labels.RESTART_CAUSES, "[]"))
        assert tuple(each["charged"] for each in causes) == wanted, (name, causes)
        versions = witness.gated_pods[name]
        assert not overlapping(versions), name
        # A charged restart here is a crash, and a free one the loss of one pod.
        names, uids = ({getattr(p.metadata, key) for p in versions} for key in ("name", "uid"))
        assert len(uids) - len(names) == wanted.count(False), name
        assert max(pod.attempt for pod in versions) == len(wanted) + 1, name


def overlapping(versions):
    """Of the versions of one job's pods, names those that ran after a later attempt was given.

    It goes by etcd's revisions, so versions that a watch missed or reordered accuse nobody.
    """
    latest, found = 0, set()
    for pod in sorted(versions, key=lambda pod: int(pod.metadata.resource_version)):
        latest = max(latest, pod.attempt)
        if pod.runs_its_attempt and pod.attempt < latest:
            found.add(pod.metadata.name)
    return found


def check_cleanup(storm, api, timeout):
    """All that stays of a job is what mpi-operator leaves too, and that goes with the job."""

    def left():
        storm.revive()
        pods = api.list(resources.PODS).values()
        live = [
            name_of(p)
            for p in pods
            if "launcher" not in name_of(p) or p["status"]["phase"] not in ("Succeeded", "Failed")
        ]
        return live + list(api.list(resources.SERVICES, label_selector=f"{LABEL}replica-type"))

    becomes(left, [], timeout)
    for resource in KINDS:
        api.client.request("DELETE", resource.path(api.namespace))
    ours = f"{LABEL}operator-name"
    becomes(lambda: [n for r in _CHILDREN for n in api.list(r, label_selector=ours)], [], timeout)


def check_requests(storm, cases):
    """Returns the number of writes that were excused as already past the lease check."""
    sent = [event for controller in storm.controllers for event in controller.requests()]
    sole = storm.controllers[0].user if len(storm.controllers) == 1 else None
    excused = out_of_turn(sent, leader=sole)
    assert len(excused) <= storm.faults["freeze_leader"] * _MAX_PAST_THE_CHECK
    assert len(_creations(sent)) >= len(cases)
    repeated = created_too_often(sent, cases)
    assert not repeated, "\n".join(_history(storm.audit_log, repeated))
    return len(excused)


def created_too_often(requests, cases):
    """Whoever sent them: a deposed leader may be excused a late write, but not a second run."""
    runs = {name_of(case.document): case.runs for case in cases}

    def allowed(child):
        job = next(name for name in runs if child.startswith(f"{name}-"))
        return runs[job].get(child, runs[job][""])

    return [child for (_, child), n in _creations(requests).items() if n > allowed(child)]


def _creations(requests):
    return Counter(
        (event["objectRef"]["resource"], event["objectRef"].get("name", ""))
        for event in requests
        if event["verb"] == "create" and event["responseStatus"]["code"] == 201
        if event["objectRef"]["resource"] in ("pods", "jobs", "secrets")
        if "dryRun" not in event["requestURI"]
    )


def _history(audit_log, children):
    """Everybody's writes to these children, their siblings and their jobs."""
    yield f"Created too often: {children}"
    stems = {"-".join(child.split("-")[:2]) + "-" for child in children[:3]}
    with audit_log.open() as lines:
        for event in (json.loads(line) for line in lines if any(s in line for s in stems)):
            target = event.get("objectRef", {})
            if event["verb"] not in ("get", "list", "watch") and target["resource"] != "events":
                what = "/".join(target.get(key, "") for key in ("resource", "name", "subresource"))
                when, who = event["requestReceivedTimestamp"], event["user"]["username"]
                verb = "dry run" if "dryRun" in event["requestURI"] else event["verb"]
                yield f"{when} {who} {verb} {what} {event['responseStatus']['code']}"


def out_of_turn(requests, leader=None):
    """The writes that did not come from the last replica to write the Lease."""
    writes = [
        event
        for event in requests
        if event["verb"] not in ("get", "list", "watch")
        if event.get("objectRef", {}).get("namespace")
    ]
    found = []
    for event in sorted(writes, key=lambda event: event["requestReceivedTimestamp"]):
        user = event["user"]["username"]
        if event["objectRef"]["resource"] != "leases":
            if user != leader:
                found.append(event)
        elif event["responseStatus"]["code"] < 300:
            leader = user
    return found
