"""Names and ports: those that someone else holds, and those that the API server would refuse."""

from controller.api import labels
from controller.kube.resources import PODS, SERVICES
from tests.support.admission import named, pod
from tests.support.api import resource_of
from tests.support.jobs import mpi, pytorch, role
from tests.support.outcomes import (
    accepted,
    refused,
    wait_for_more,
    wait_until_running,
)

HEADLESS = {"clusterIP": "None"}


def test_a_job_waits_for_a_name_that_a_stranger_holds_and_leaves_the_stranger_be(api, controller):
    held = {"suspend": True, "template": {"spec": pod(restartPolicy="Never")["spec"]}}
    lookalike = pod("b-worker-1")
    lookalike["metadata"]["labels"] = {
        labels.OPERATOR_NAME: "pytorchjob-controller",
        labels.JOB_NAME: "b",
    }
    cases = [
        (pytorch("a"), pod("a-master-0")),
        (pytorch("b"), lookalike),
        (pytorch("c"), named("Service", "c-worker-0", spec=HEADLESS)),
        (mpi("d"), named("Service", "d", spec=HEADLESS)),
        (mpi("e"), named("ConfigMap", "e-config", data={"theirs": "yes"})),
        (mpi("f"), named("Secret", "f-ssh", stringData={"theirs": "yes"})),
        (mpi("g"), named("Job", "g-launcher", "batch/v1", spec=held)),
    ]
    strangers = [api.create(stranger) for _, stranger in cases]
    jobs = [api.create(job) for job, _ in cases]

    for job, stranger in zip(jobs, strangers, strict=True):
        message = api.wait_for(job, "Blocked", "NameTaken")["message"]
        assert f"{stranger['kind']} {stranger['metadata']['name']} already exists" in message
    wait_for_more(lambda: accepted(controller, "get", "jobs", name="g-launcher"))
    for stranger in strangers:
        plural, name = resource_of(stranger).plural, stranger["metadata"]["name"]
        # Each 409 of a real create is charged to the namespace's quota.
        assert refused(controller, "create", plural, name=name) in ([], [409])
        assert "ownerReferences" not in api.refresh(stranger)["metadata"]
    assert controller.requests("delete") == []
    targets = (event["objectRef"] for event in controller.requests("patch"))
    patched = {(each["resource"], each["name"]) for each in targets}
    assert patched.isdisjoint((resource_of(s).plural, s["metadata"]["name"]) for s in strangers)

    for stranger in strangers:
        api.delete(stranger)
    for job in jobs:
        wait_until_running(api, job)


def test_a_job_waits_for_the_pods_of_an_earlier_job_of_its_name(api, controller):
    earlier = api.create(pytorch())
    straggler = api.wait_for_pods(earlier, 3, "Running")["j-worker-1"]
    api.patch(straggler, {"metadata": {"finalizers": ["example.test/hold"]}})
    api.delete(earlier)
    api.wait_for_pods(earlier, 1)

    job = api.create(pytorch())

    api.wait_for_pods(job, 3)
    message = api.wait_for(job, "Blocked", "NameTaken")["message"]
    assert "belongs to an earlier job of this name" in message
    assert controller.requests("delete") == controller.requests("patch", "pods") == []

    api.patch(straggler, {"metadata": {"finalizers": None}})
    wait_until_running(api, job)
    owners = {each["metadata"]["ownerReferences"][0]["uid"] for each in api.list(PODS).values()}
    assert owners == {job["metadata"]["uid"]}


def test_jobs_of_two_kinds_that_share_a_name_do_not_share_pods(api, controller):
    first = api.create(mpi())
    wait_until_running(api, first)

    second = api.create(pytorch())

    assert "belongs to MPIJob j" in api.wait_for(second, "Blocked", "NameTaken")["message"]
    wait_until_running(api, first)


def test_a_name_that_no_child_could_have_fails_the_job_before_any_exists(api, controller):
    eleven = {"Master": role(), "Worker": role(11)}
    cases = [
        (pytorch("n" * 54, eleven), "has 54 characters and may have at most 53"),
        (mpi("n" * 55, {"Launcher": role()}), "has 55 characters and may have at most 54"),
        (pytorch("n" * 253), "may have at most 54"),
        (pytorch("1st"), "must start with a letter"),
        (mpi("v1.2"), "only lower-case letters, digits and '-'"),
    ]
    for document, words in cases:
        message = api.wait_for(api.create(document), "Failed", "InvalidSpec")["message"]
        assert message.startswith("metadata.name: ")
        assert words in message

    assert {event["objectRef"]["resource"] for event in controller.requests("create")} <= {
        "events",
        "selfsubjectaccessreviews",
        "selfsubjectrulesreviews",
        "selfsubjectreviews",
        "leases",
    }


def test_the_longest_names_that_are_allowed_do_run(api, controller):
    training = api.create(pytorch("p" * 53, {"Master": role(), "Worker": role(11)}))
    launched = api.create(mpi("m" * 54))

    wait_until_running(api, training, pods=12)
    wait_until_running(api, launched)


def test_any_ports_that_a_pod_may_have_make_a_service_that_is_accepted(api, controller):
    cases = {
        "unnamed": ([{"containerPort": 80}, {"containerPort": 81}], {80, 81, 23456}),
        "ours-unnamed": ([{"containerPort": 23456}], {23456}),
        "ours-renamed": ([{"containerPort": 23456, "name": "rendezvous"}], {23456}),
        "ours-moved": ([{"containerPort": 80, "name": "pytorchjob-port"}], {80}),
        "ours-as-udp": ([{"containerPort": 23456, "protocol": "UDP"}], {23456}),
        "twice": ([{"containerPort": 80, "name": name} for name in "ab"], {80, 23456}),
    }
    jobs = [
        api.create(pytorch(name, {"Master": role(container={"ports": ports})}))
        for name, (ports, _) in cases.items()
    ]

    for job, (_, numbers) in zip(jobs, cases.values(), strict=True):
        wait_until_running(api, job, pods=1)
        (service,) = api.children(job, SERVICES).values()
        assert {port["port"] for port in service["spec"]["ports"]} == numbers


def test_a_hostfile_that_no_config_map_can_hold_fails_the_job_before_any_pod(api, controller):
    job = api.create(mpi("m" * 50, {"Launcher": role(), "Worker": role(9000)}))

    assert "Too long" in api.wait_for(job, "Failed", "InvalidSpec")["message"]
    assert api.list(PODS) == {}
