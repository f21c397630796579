"""Reading a job: its defaults, and each fault by its path."""

import msgspec
import pytest
from msgspec.structs import replace

from controller.api.schema import MAX_REPLICAS, MAX_SPEC_BYTES
from controller.api.text import MAX_MESSAGE
from tests.support.jobs import example, mpi, pytorch, role
from tests.support.mutations import cached
from tests.support.observations import message, parsed, plan_for

ROLES = "spec.pytorchReplicaSpecs"
CONTAINERS = f"{ROLES}.Worker.template.spec.containers"


def workers(*arguments, name="j", **options):
    return pytorch(name, {"Worker": role(*arguments, **options)})


def with_roles(roles, field="pytorchReplicaSpecs", build=pytorch):
    return {**build(), "spec": {field: roles}}


def with_containers(containers):
    return with_roles({"Worker": {"template": {"spec": {"containers": containers}}}})


def without_counts(document):
    for each in next(iter(document["spec"].values())).values():
        del each["replicas"]
    return document


def faults(document):
    return [str(fault) for fault in parsed(document).faults]


@pytest.mark.parametrize("file_name", ["pytorch-ddp.yaml", "mpi-pi.yaml"])
def test_our_examples_have_no_fault(file_name):
    assert faults(example(file_name)[-1]) == []


def test_what_is_left_out_gets_kubeflows_default():
    training, launched = parsed(without_counts(pytorch())), parsed(mpi())

    def summary(job):
        return {name: (each.replicas, each.restart_policy) for name, each in job.roles.items()}

    assert summary(training) == {"Master": (1, "OnFailure"), "Worker": (1, "OnFailure")}
    assert summary(launched) == {"Launcher": (1, "OnFailure"), "Worker": (2, "Never")}
    assert (training.policy.clean_pod_policy, training.policy.backoff_limit) == ("None", None)


def test_an_empty_string_and_a_null_mean_the_default_as_in_go():
    job = parsed(mpi(sshAuthMountPath="", launcherCreationPolicy="", slotsPerWorker=None))

    assert job.faults == ()
    assert job.spec.items() >= parsed(mpi()).spec.items()


FAULTS = [
    (workers(-1), f"{ROLES}.Worker.replicas: must be at least 0, not -1"),
    (workers("2"), f'{ROLES}.Worker.replicas: must be an integer, not "2"'),
    (workers(True), f"{ROLES}.Worker.replicas: must be an integer, not true"),
    (workers(2_000_000_000), f"{ROLES}.Worker.replicas: must be at most {MAX_REPLICAS}"),
    (workers(0), f"{ROLES}: must have at least one replica"),
    (workers(1, "never"), f"{ROLES}.Worker.restartPolicy: must be one of Always, OnFailure"),
    (workers(container={"name": "main"}), f'{CONTAINERS}: must have a container named "pytorch"'),
    (workers(container={"image": ""}), f"{CONTAINERS}[0].image: must have a value"),
    (workers(container={"env": {}}), f"{CONTAINERS}[0].env: must be a list, not an object"),
    (
        workers(container={"resources": {"limits": {"memory": "4GB"}}}),
        f"{CONTAINERS}[0].resources.limits.memory: must be a quantity",
    ),
    (
        workers(container={"resources": {"limits": {"cpu": -1}}}),
        f"{CONTAINERS}[0].resources.limits.cpu: must be a quantity",
    ),
    (workers(command="x" * MAX_SPEC_BYTES), "spec: takes"),
    (workers(11, name="n" * 54), "metadata.name: has 54 characters and may have at most 53"),
    (workers(name="a.b"), "metadata.name: must start with a letter and have only"),
    (with_containers([]), f"{CONTAINERS}: must have at least one item"),
    (with_containers([None]), CONTAINERS),
    (with_roles({"Worker": {}}), f"{ROLES}.Worker.template: is required"),
    (with_roles({}), f"{ROLES}: must have at least one replica"),
    (with_roles(None), f"{ROLES}: is required"),
    (with_roles([]), f"{ROLES}: must be an object"),
    (pytorch(roles={"Master": role(2)}), f"{ROLES}.Master.replicas: must be 1, not 2"),
    (pytorch(roles={"Master": role(), "PS": role()}), f"{ROLES}.PS: is not a replica type"),
    (pytorch(roles={"Worker": role(), "worker": role()}), f"{ROLES}.worker: is the same"),
    (
        pytorch(roles={"Master": role(), "Worker": role(MAX_REPLICAS)}),
        f"{ROLES}: has {MAX_REPLICAS + 1} replicas",
    ),
    (pytorch(policy={"cleanPodPolicy": "running"}), "spec.runPolicy.cleanPodPolicy: must be one"),
    (pytorch(policy={"managedBy": ""}), "spec.runPolicy.managedBy: must be one of"),
    (pytorch(policy={"backoffLimit": 2**31}), "spec.runPolicy.backoffLimit: must be at most"),
    (pytorch(nprocPerNode="0"), "spec.nprocPerNode: must be a positive number"),
    (mpi(roles={"Worker": role()}), "spec.mpiReplicaSpecs.Launcher: is required"),
    (without_counts(mpi()), "spec.mpiReplicaSpecs.Worker.replicas: must be at least 1, not unset"),
    (
        mpi(roles={"Launcher": role(1, "Always")}),
        "spec.mpiReplicaSpecs.Launcher.restartPolicy: must be one of OnFailure, Never",
    ),
]


@pytest.mark.parametrize(("document", "expected"), FAULTS, ids=[text for _, text in FAULTS])
def test_one_mistake_is_one_fault(document, expected):
    (fault,) = faults(document)

    assert fault.startswith(expected)


@pytest.mark.parametrize("quantity", [1, 0.5, 1e21, "500m", "4Gi", "1e3", ".5", "+1"])
def test_a_quantity_may_be_written_as_in_a_pod(quantity):
    assert faults(workers(container={"resources": {"limits": {"cpu": quantity}}})) == []


def test_the_largest_job_with_the_longest_name_has_no_fault():
    assert faults(workers(MAX_REPLICAS, name="n" * 51)) == []


def test_only_annotations_under_our_prefix_are_judged_and_the_state_never_is():
    document = pytorch()
    keys = ["trainwarden.io/state", "trainwarden.io/typo", "example.test/typo"]
    document["metadata"]["annotations"] = dict.fromkeys(keys, "{")

    assert [fault.path for fault in parsed(document).faults] == [f"metadata.annotations[{keys[1]}]"]


def test_a_faulty_field_does_not_cost_the_others():
    policy = parsed(pytorch(policy={"ttlSecondsAfterFinished": -1, "suspend": True})).policy

    assert (policy.ttl_seconds_after_finished, policy.suspend) == (None, True)


def test_more_faults_than_fit_in_a_message_are_counted():
    text = message(plan_for(with_containers([7] * 1000)))

    assert len(text) <= MAX_MESSAGE
    assert text.endswith(f"; and {1000 - text.count('; ')} more")


@pytest.mark.parametrize("raw", [b"[" * 5000 + b"]" * 5000, b'{"a":1e999}'], ids=["deep", "huge"])
def test_json_that_cannot_be_decoded_is_a_fault_in_a_spec_and_nothing_in_a_status(raw):
    unreadable = replace(cached(pytorch()), spec=msgspec.Raw(raw), status=msgspec.Raw(raw))

    job = parsed(pytorch()).kind.parse(unreadable)

    assert str(job.faults[0]).startswith("spec: cannot be read")
    assert job.status.conditions == ()


def test_a_malformed_part_of_a_status_does_not_cost_its_ending():
    ending = {"type": "Succeeded", "status": "True", "message": 7}
    status = {
        "conditions": [None, {"type": "Running"}, ending],
        "replicaStatuses": [],
        "startTime": 1,
    }

    assert parsed(pytorch(), status=status).status.finished
