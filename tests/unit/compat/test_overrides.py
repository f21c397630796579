"""What a user wrote takes effect, or a warning names it and what works instead."""

import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controller.api import variables
from controller.lifecycle.children.pods import build_pod
from tests.support.jobs import IMAGE, mpi, pytorch, recovering, role
from tests.support.kinds import jax, mpi_v1, one_of_each, paddle, parsed, replica_specs, tf
from tests.support.trainjobs import (
    merged,
    mpi_runtime,
    patch,
    runtime,
    trainer,
    trainjob,
    with_initializer,
)

SSH_ARGS, OLDER_SSH_ARGS = "PRTE_MCA_plm_ssh_args", "OMPI_MCA_plm_rsh_args"


def env(*pairs, **values):
    return {"env": [{"name": name, "value": value} for name, value in (*pairs, *values.items())]}


def pod_as_run(job, role_name, index=0):
    assert not job.faults
    started = replace(job, state=job.state.with_run(handling=job.recovery.handling))
    return build_pod(started, job.roles[role_name], index)


def as_the_kubelet_does(container):
    values = {}
    for each in container.get("env", ()):
        values[each["name"]] = re.sub(
            r"\$\$|\$\((\w+)\)",
            lambda found: values.get(found[1], found[0]) if found[1] else "$",
            each.get("value", "<field>"),
        )
    return values


def seen_by(job, role_name, index=0):
    return as_the_kubelet_does(pod_as_run(job, role_name, index)["spec"]["containers"][0])


def said(job):
    assert not job.faults
    return [str(each) for each in job.kind.warnings(job)]


def with_workers(container, build=pytorch, replicas=2, **pod_spec):
    roles = {"Master": role()} if build is pytorch else {}
    return build("j", roles | {"Worker": role(replicas, container=container, **pod_spec)})


def with_launcher(container):
    return parsed(mpi("j", {"Launcher": role(container=container), "Worker": role()}))


def test_a_variable_that_ours_beats_is_named_with_the_field_that_works():
    job = parsed(with_workers(env(MASTER_PORT="1234", PET_NPROC_PER_NODE="3", WORLD_SIZE="3")))

    port, processes = said(job)

    assert port.startswith("spec.pytorchReplicaSpecs.Worker.template.spec.containers[0].env[0]: ")
    assert "MASTER_PORT is overridden" in port and "pytorchjob-port" in port
    assert "spec.nprocPerNode" in processes
    assert "1234" not in port


def test_a_value_that_is_right_for_only_one_pod_is_named():
    assert not said(parsed(with_workers(env(RANK="1"), replicas=1)))
    assert "RANK is overridden" in said(parsed(with_workers(env(RANK="1"))))[0]


@pytest.mark.parametrize("name", [SSH_ARGS, OLDER_SSH_ARGS])
def test_a_launcher_keeps_its_own_ssh_port_from_any_source(name):
    own = env((name, "-p 2022"))
    launchers = [
        (with_launcher(own), "Launcher"),
        (merged(mpi_runtime(launcher={"container": own})), "launcher-0"),
        (merged(mpi_runtime(), trainer=own), "launcher-0"),
    ]
    for job, launcher in launchers:
        assert seen_by(job, launcher)[name] == seen_by(job, launcher)[SSH_ARGS] == "-p 2022"
        assert not said(job)


def test_a_variable_can_build_on_our_default_and_on_the_runtimes_value():
    more = env((SSH_ARGS, f"$({SSH_ARGS}) -p 2022"), A="$(A):b")
    job = merged(mpi_runtime(launcher={"container": env(A="a")}), trainer=more)

    assert seen_by(job, "launcher-0")["A"] == "a:b"
    for each, launcher in ((job, "launcher-0"), (with_launcher(more), "Launcher")):
        assert seen_by(each, launcher)[SSH_ARGS] == "-o ConnectionAttempts=10 -p 2022"
        assert not said(each)


def test_a_trainjobs_launcher_gets_the_variables_of_open_mpi_5():
    seen = seen_by(merged(mpi_runtime(), trainer={"numProcPerNode": 3}), "launcher-0")

    assert seen["PRTE_MCA_prte_set_default_slots"] == "3"
    assert seen["PRTE_MCA_prte_keep_fqdn_hostnames"] == "false"


def test_a_reference_to_a_variable_of_ours_expands():
    job = merged(runtime(), trainer=env(HEAD="$(PET_MASTER_ADDR)", TEXT="$$(PET_NNODES)"))
    assert seen_by(job, "node-0")["HEAD"] == "j-node-0-0.j"
    assert seen_by(job, "node-0")["TEXT"] == "$(PET_NNODES)"

    job = parsed(with_workers(env(URL="tcp://$(PADDLE_MASTER)"), paddle))
    assert seen_by(job, "Worker")["URL"] == "tcp://<field>:36543"


def test_an_init_container_gets_the_variables_of_ours_that_it_refers_to():
    wait = {"name": "wait", "image": IMAGE, "command": ["ping", "$(MASTER_ADDR)", "$(OWN)"]}
    job = parsed(with_workers(env(OWN="1"), initContainers=[wait]))

    first = pod_as_run(job, "Worker")["spec"]["initContainers"][0]

    assert as_the_kubelet_does(first) == {"MASTER_ADDR": "j-master-0"}
    assert "env" not in job.roles["Worker"].template["spec"]["initContainers"][0]


@pytest.mark.parametrize(
    ("template", "spec", "loser", "instead"),
    [
        (runtime(trainer(container=env(PET_NNODES="9"))), {}, "TrainingRuntime/r", "numNodes"),
        (
            runtime(trainer(container=env(A="1"))),
            {"trainer": env(A="2")},
            "TrainingRuntime/r",
            "by spec.trainer.env[0]",
        ),
        (
            with_initializer(
                container={"volumeMounts": [{"name": "v", "mountPath": "/v"}]}
                | env(STORAGE_URI="hf://example")
            ),
            {"initializer": {"dataset": {"storageUri": "s3://a", **env(STORAGE_URI="s3://b")}}},
            "spec.initializer.dataset.storageUri",
            "by spec.initializer.dataset.env[0]",
        ),
    ],
)
def test_the_loser_among_a_trainjobs_sources_is_named(template, spec, loser, instead):
    [warning] = said(merged(template, **spec))

    assert warning.startswith(loser) and instead in warning


def test_a_variable_of_the_agent_is_named_only_where_the_agent_sets_it():
    own = {"command": ["train"], **env(TRAINWARDEN_RESUME="no", TRAINWARDEN_ATTEMPT="7")}
    assert not said(parsed(with_workers(own)))

    found = said(parsed(recovering(with_workers(own), recovery="auto")))

    assert [each.split()[1] for each in found if "overridden" in each] == [
        "TRAINWARDEN_RESUME",
        "TRAINWARDEN_ATTEMPT",
    ]


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (parsed(with_workers(env(NODE_RANK="1"))), "use $(PET_NODE_RANK)"),
        (parsed(with_workers(env(NODE_RANK="1"), replicas=1)), ""),
        (parsed(with_workers(env(NODE_RANK="$(RANK)"))), ""),
        (parsed(with_workers(env(JAX_PROCESS_ID="0"), jax)), "use $(PROCESS_ID)"),
        (parsed(with_workers(env(RANK="0"), tf)), "training.kubeflow.org/replica-index"),
        (parsed(with_workers({"args": ["--node_rank=1"]})), "2 pods the same --node_rank"),
        (parsed(with_workers({"args": ["--node_rank=1", "--rdzv-backend=c10d"]})), ""),
        (merged(runtime(), trainer=env(RANK="0")), "use $(PET_NODE_RANK)"),
        (merged(runtime(), trainer={"numNodes": 1, **env(RANK="0")}), ""),
        (
            merged(runtime(policy={"numNodes": 2, "jax": {}}), trainer=env(JAX_PROCESS_ID="0")),
            "use $(JOB_COMPLETION_INDEX)",
        ),
    ],
)
def test_a_fixed_rank_is_named_if_several_pods_get_it(job, words):
    assert [words in each for each in said(job)] == [True] * bool(words)


def test_a_flood_of_warnings_ends_in_a_count():
    found = said(parsed(with_workers(env(*(("A", str(n)) for n in range(100))))))

    assert len(found) == 33 and "67 more" in found[-1]


# Whatever a template holds

POLICIES = ({"torch": {}}, {"jax": {}}, {"xgboost": {}}, {})
OURS = sorted({*variables.FIXED, *variables.DEFAULTS})
OTHERS = ["A", "B", "JOB_COMPLETION_INDEX", "TRAINWARDEN_CONTROL", "TRAINWARDEN_JOB_UID"]
KEYS = (
    *("team", "job-name", "training.kubeflow.org/job-name", "training.kubeflow.org/job-role"),
    *("training.kubeflow.org/replica-index", "jobset.sigs.k8s.io/job-index"),
    *("scheduling.k8s.io/group-name", "scheduling.x-k8s.io/pod-group", "trainwarden.io/agent"),
)
MARKS = st.dictionaries(st.sampled_from(KEYS), st.sampled_from(["mine", "also"]), max_size=3)


def some_of(**fields):
    choices = {k: v if isinstance(v, st.SearchStrategy) else st.just(v) for k, v in fields.items()}
    return st.fixed_dictionaries({}, optional=choices)


def mounts(name):
    paths = st.sampled_from(["/data", "/etc/mpi", "/root/.ssh", "/trainwarden/agent"])
    return paths.map(lambda path: [{"name": name, "mountPath": path}])


METADATA = some_of(
    name="n", namespace="other", generateName="g", finalizers=["a.b/c"], labels=MARKS,
    annotations=MARKS,
)  # fmt: skip
CONTAINER = some_of(
    command=["train"],
    args=["--fast"],
    workingDir="/work",
    ports=st.sampled_from([23456, 2222, 80]).map(lambda number: [{"containerPort": number}]),
    volumeMounts=mounts("data"),
    envFrom=[{"secretRef": {"name": "s"}}],
    lifecycle={"preStop": {"exec": {"command": ["bye"]}}},
    resources={"limits": {"cpu": "2"}},
)
POD_SPEC = some_of(
    hostname="h",
    subdomain="s",
    hostNetwork=True,
    dnsPolicy=st.sampled_from(["ClusterFirst", "Default"]),
    dnsConfig={"searches": ["example.test"]},
    schedulerName="mine",
    serviceAccountName="account",
    nodeSelector={"a": "b"},
    tolerations=[{"key": "a"}],
    volumes=st.sampled_from(["data", "mpi-ssh-auth"]).map(
        lambda n: [{"name": n, "emptyDir": {"medium": "Memory"}}]
    ),
)
RECOVERY = st.sampled_from([{}, {"recovery": "auto"}, {"restart_scope": "job", "agent": "true"}])


@st.composite
def entries(draw, names, source):
    """No two values are alike, so each shows where it came from."""
    chosen = draw(st.lists(st.sampled_from(names), max_size=5))
    return [{"name": name, "value": f"{source}-{at}"} for at, name in enumerate(chosen)]


@st.composite
def templates(draw, main, names):
    def container(name):
        return {"name": name, "image": IMAGE, "env": draw(entries(names, name))}

    spec = {"containers": [container(main) | draw(CONTAINER), container("side")]}
    spec["initContainers"] = [container("first")]
    return {"metadata": draw(METADATA), "spec": spec | draw(POD_SPEC)}


def names_in(job):
    """Those that this job's pods get from us, so that they often clash, and a few others."""
    ours = {name for role_name in job.roles for name in seen_by(job, role_name)}
    assert ours <= {*OURS, *OTHERS}, "each variable of ours is a default, or has advice"
    return sorted({*ours, *OTHERS, variables.ATTEMPT})


def leaves(value, path):
    """Each as its path, the steps to it without positions in lists, and its value."""
    if isinstance(value, dict):
        for key, inner in value.items():
            place = (
                f"{path}[{key}]" if path.endswith(("labels", "annotations")) else f"{path}.{key}"
            )
            # An entry of a list is told from the others by its path, its number or its name.
            name = None if path.endswith("metadata") else value.get("name")
            label = value.get("mountPath") or value.get("containerPort") or name
            yield from ((p, (label, key, *s), v) for p, s, v in leaves(inner, place))
    elif isinstance(value, list):
        for at, inner in enumerate(value):
            yield from leaves(inner, f"{path}[{at}]")
    else:
        yield path, (), value


def assert_nothing_is_lost(job, role_name, written):
    """`written` has each source of the role's pods by its path, in the form of a template."""
    assert not job.faults
    warned = [each.path for each in job.kind.warnings(job) if each.path.count(".") > 1]
    warned = set(warned) - {each.path for each in job.roles.values()}
    for index in range(job.roles[role_name].replicas):
        pod = pod_as_run(job, role_name, index)
        for container in (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ())):
            container |= env(*as_the_kubelet_does(container).items())
        present = {(steps, value) for _, steps, value in leaves(pod, "")}
        for path, steps, value in written:
            is_named = any(
                path == each or path.startswith((f"{each}.", f"{each}[")) for each in warned
            )
            assert (steps, value) in present or is_named, (path, value)


seeded = settings(derandomize=True, database=None, deadline=None, max_examples=250)


@seeded
@given(st.data(), RECOVERY, st.sampled_from(["", "volcano", "scheduler-plugins"]))
def test_no_variable_or_field_of_a_template_is_lost_without_a_warning(data, recovery, scheduler):
    elastic = pytorch("elastic", elasticPolicy={"rdzvId": "a", "maxRestarts": 1})
    others = [mpi(mpiImplementation=each) for each in ("Intel", "MPICH")]
    document = data.draw(
        st.sampled_from(range(11)).map([*one_of_each(), mpi_v1(), elastic, *others].__getitem__)
    )
    names = names_in(parsed(document))
    name = data.draw(st.sampled_from(sorted(replica_specs(document))))
    spec = replica_specs(document)[name]
    spec["template"] = data.draw(
        templates(spec["template"]["spec"]["containers"][0]["name"], names)
    )

    job = parsed(recovering(document, **recovery), gang_scheduler=scheduler)

    written = list(leaves(spec["template"], f"{job.roles[name].path}.template"))
    assert_nothing_is_lost(job, name, written)


@seeded
@given(st.data(), RECOVERY, st.sampled_from([*POLICIES, "launcher", "node"]))
def test_nor_is_one_of_a_trainjob_or_its_runtime(data, recovery, policy):
    is_mpi = isinstance(policy, str)
    template = mpi_runtime() if is_mpi else runtime(policy={"numNodes": 2, **policy})
    name = policy if is_mpi else "node"
    names = names_in(merged(template))
    [part] = (
        e for e in template["spec"]["template"]["spec"]["replicatedJobs"] if e["name"] == name
    )
    own = part["template"]["spec"]["template"] = data.draw(templates("node", names))
    given_env = data.draw(entries([n for n in names if n not in variables.FIXED], "job"))
    patches = [
        patch(
            f"example.test/{source}",
            name,
            {"labels": {"patched": source, "jobset.sigs.k8s.io/job-key": source}},
            containers=[{"name": "side", "env": data.draw(entries(names, source))}],
            **data.draw(some_of(schedulingGates=[{"name": source}])),
        )
        for source in ("one", "two")[: data.draw(st.integers(0, 2))]
    ]
    document = trainjob(trainer={"env": given_env}, runtimePatches=patches)

    job = merged(template, recovering(document, **recovery))

    written = list(leaves(own, f"{job.roles[f'{name}-0'].path}.template"))
    of_job = {"spec": {"containers": [{"name": "node", "env": given_env}]}}
    written += (
        (p.replace(".spec.containers[0]", "spec.trainer"), s, v) for p, s, v in leaves(of_job, "")
    )
    for at, each in enumerate(patches):
        [inner] = each["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
        path = f"spec.runtimePatches[{at}].trainingRuntimeSpec.template.spec.replicatedJobs[0]"
        written += leaves(inner["template"]["spec"]["template"], f"{path}.template.spec.template")
    assert_nothing_is_lost(job, f"{name}-0", written)


@seeded
@given(st.lists(st.tuples(st.sampled_from("ABCD"), st.sampled_from(["", "$(A)", "$(B)", "$(C)"]))))
def test_ordering_variables_changes_only_references_that_did_not_expand(pairs):
    before = env(*((name, f"{at}{text}") for at, (name, text) in enumerate(pairs)))

    after = {"env": variables.in_order(before["env"])}

    assert sorted(map(str, after["env"])) == sorted(map(str, before["env"]))
    for name, value in as_the_kubelet_does(before).items():
        assert as_the_kubelet_does(after)[name].startswith(value.partition("$")[0])
        assert "$" in value or as_the_kubelet_does(after)[name] == value
