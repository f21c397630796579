"""The jobs that `submit --set` makes of a manifest."""

import click
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import trainjobs
from tests.support.jobs import ROOT, env_of, mpi, pytorch, role
from trainwarden.cli import main
from trainwarden.session import Session
from trainwarden.sweeps import folders, variables
from trainwarden.sweeps.grid import MAX_JOBS, Sweep, parse_axis, values_of
from trainwarden.sweeps.names import names_for
from trainwarden.validate import offline
from trainwarden.validate.validation import Validation

CLAIM = {"persistentVolumeClaim": {"claimName": "shared"}}


def sweep_of(*flags):
    return Sweep(list(map(parse_axis, flags)))


def jobs_of(document, sweep, runtime=None):
    def parse(each):
        if runtime:
            return trainjobs.merged(runtime, each)
        return offline.check(offline.kind_of(each, ""), each, "ns").job

    jobs = list(map(parse, sweep.jobs_from(document, parse)))
    assert [job.faults for job in jobs] == [()] * len(jobs)
    return jobs


def with_env(*env):
    return pytorch(roles={"Master": role(container={"env": list(env)})})


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("A=1", ("1",)),
        ("A=1, 2 ,x=y", ("1", "2", "x=y")),
        (r"A=[0.9\,0.99],b", ("[0.9,0.99]", "b")),
        (r"A=a\\,\d", ("a\\", r"\d")),
        ("A=,--fp16", ("", "--fp16")),
    ],
)
def test_values_are_split_at_commas(text, values):
    assert parse_axis(text) == ("A", values)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("submit f --set LR", "has no '='"),
        ("submit f --set =1", "not the name of an environment variable"),
        ("submit f --set LR=", "has an empty value"),
        ("submit f --set LR=1,2,", "has an empty value"),
        ("submit f --set LR=1,2,1", "the value '1' more than once"),
        ("submit f --set LR=1 --set LR=2", "gives LR more than once"),
        ("submit f --set TRAINWARDEN_ATTEMPT=1", "are set by trainwarden"),
        ("submit f" + "".join(f" --set V{n}=a,b" for n in range(40)), "the limit is 256"),
        ("resubmit j --env LR", "has no '='"),
        ("resubmit j --env A=1 --env A=2", "gives A more than once"),
        ("logs", "either the name of a job, or -l"),
        ("logs j -l a=b", "either the name of a job, or -l"),
    ],
)
def test_a_bad_flag_is_refused_before_a_cluster_is_asked(arguments, words, tmp_path):
    result = CliRunner().invoke(main, [*arguments.split(), f"--kubeconfig={tmp_path}/none"])

    assert (result.exit_code, words in result.stderr) == (2, True), result.stderr


def test_the_limit_counts_every_job_of_the_input():
    sweep = sweep_of("A=" + ",".join(map(str, range(MAX_JOBS // 2 + 1))))
    jobs_of(pytorch("a"), sweep)

    with pytest.raises(click.UsageError, match="258 jobs"):
        jobs_of(pytorch("b"), sweep)


def test_each_job_has_its_values_and_the_label_of_the_first():
    sweep = sweep_of("LR=0.1,1e-4", "BS=8,16")

    jobs = [*jobs_of(pytorch("train"), sweep), *jobs_of(mpi("other"), sweep)]

    assert [job.name for job in jobs[1:5]] == [
        "train-lr-0-1-bs-16",
        "train-lr-1e-4-bs-8",
        "train-lr-1e-4-bs-16",
        "other-lr-0-1-bs-8",
    ]
    assert {job.metadata.labels["trainwarden.io/sweep"] for job in jobs} == {"train"}
    assert values_of(jobs[2].metadata.annotations) == {"LR": "1e-4", "BS": "8"}


def test_a_generated_name_is_drawn_once_for_the_sweep():
    sweep = sweep_of("A=1,2")

    jobs = jobs_of(pytorch() | {"metadata": {"generateName": "try-"}}, sweep)

    assert [job.name for job in jobs] == [f"{sweep.name}-a-1", f"{sweep.name}-a-2"]
    assert sweep.name.startswith("try-") and len(sweep.name) == 9


def test_every_example_can_be_swept_over_long_values(tmp_path):
    runtimes = tmp_path / "runtimes.yaml"
    runtimes.write_text(CliRunner().invoke(main, ["manifests", "--runtimes"]).stdout)
    sweep, files = sweep_of(f"X={'v' * 80}1,{'v' * 80}2"), [str(ROOT / "examples"), str(runtimes)]

    run = Validation(Session(None, None, None), files, server=False, variants=sweep.jobs_from)

    assert not run.has_errors
    assert len({job.name for job in run.faultless}) == 2 * len(list(ROOT.glob("examples/*.yaml")))
    for job in run.faultless:
        assert not variables.why_overridden(job, ["X"])
        for each in variables.training_roles(job):
            pod = job.kind.pod(job, each, 0)
            assert env_of(pod)["X"] == values_of(job.metadata.annotations)["X"]
            assert pod["metadata"]["labels"]["training.kubeflow.org/job-name"] == job.name


def test_a_name_fits_a_trainjobs_coordinator_which_repeats_it():
    runtime = trainjobs.runtime(coordinator={"replicatedJob": "node"})

    [job] = jobs_of(trainjobs.trainjob(), sweep_of(f"A={'v' * 40}"), runtime)

    assert len(f"{job.name}-node-0-0.{job.name}") == 62


def test_names_drop_the_variables_before_they_cut_the_values():
    grid = [{"MODEL_NAME_OR_PATH": f"meta-llama/Llama-3.1-{size}B"} for size in (8, 70)]

    assert names_for("sft", grid, 40) == ["sft-llama-3-1-8b", "sft-llama-3-1-70b"]


@settings(max_examples=60)
@given(st.sets(st.text("-./1aA é", max_size=70), min_size=1, max_size=6), st.integers(10, 63))
def test_names_are_always_valid_and_distinct(values, room):
    names = names_for("train", [{"A": value} for value in values], room)

    assert len(set(names)) == len(values)
    for name in names:
        assert len(name) <= room and name[0] == "t" and name[-1] != "-"
        assert name.isascii() and name.islower() and name.replace("-", "").isalnum()


def test_a_new_variable_comes_before_its_uses_and_stays_out_of_a_sidecar_that_shares_the_list():
    env = [{"name": "ROOT", "value": "/r"}, {"name": "OUT", "value": "$(ROOT)/$(LR)"}]
    sidecar = {"name": "side", "image": "i", "env": env}
    document = pytorch(roles={"Master": role(container={"env": env}, sidecars=[sidecar])})

    [job] = jobs_of(document, sweep_of("LR=1", "ROOT=/s"))

    pod = job.roles["Master"].template
    assert list(env_of(pod).items())[:3] == [("ROOT", "/s"), ("LR", "1"), ("OUT", "$(ROOT)/$(LR)")]
    assert env_of(pod, 1) == {"ROOT": "/r", "OUT": "$(ROOT)/$(LR)"}


def test_a_value_replaces_value_from_and_says_so():
    source = {"configMapKeyRef": {"name": "c", "key": "k"}}
    sweep = sweep_of("LR=1")

    [job] = jobs_of(with_env({"name": "LR", "valueFrom": source}), sweep)

    first = job.roles["Master"].template["spec"]["containers"][0]["env"][0]
    assert first == {"name": "LR", "value": "1"}
    assert sweep.warnings == ["the new value of LR takes the place of its valueFrom"]


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (with_env({"name": "lr", "value": "1"}), "did you mean lr?"),
        (mpi(roles={"Launcher": role(command="mpirun a"), "Worker": role()}), "`-x LR`"),
        (mpi(roles={"Launcher": role(command="mpirun -x LR a"), "Worker": role()}), ""),
        (mpi(roles={"Launcher": role(command="mpirun a $(LR)"), "Worker": role()}), ""),
        (mpi(mpiImplementation="Intel"), ""),
    ],
)
def test_a_variable_that_may_not_reach_the_script_gets_a_warning(document, words):
    jobs_of(document, sweep := sweep_of("LR=1,2"))

    assert [words in each for each in sweep.warnings] == [True] * bool(words)


@pytest.mark.parametrize(
    ("document", "name"), [(pytorch(), "MASTER_PORT"), (mpi(), "OMPI_MCA_orte_default_hostfile")]
)
def test_a_variable_that_the_kind_sets_is_named(document, name):
    [job] = jobs_of(document, sweep_of(f"{name}=1"))

    assert variables.why_overridden(job, [name]).startswith(f"{name} cannot be set")


def saving(command, *env, volume=CLAIM, mount=None, **container):
    mounts = [
        {"name": "v", "mountPath": "/v/", **(mount or {})},
        {"name": "own", "mountPath": "/v/own"},
    ]
    master = role(
        command=command,
        container={"volumeMounts": mounts, "env": list(env), **container},
        volumes=[{"name": "v", **volume}, {"name": "own", "emptyDir": {}}],
    )
    return pytorch(roles={"Master": master})


# The job, the folder that two of its variants would share, and the volume to warn of.
FOLDERS = {
    "one folder": (saving("train --output_dir /v/out/"), "/v/out", ""),
    "a variable names it": (saving("t", {"name": "CKPT_DIR", "value": "/v/c"}), "/v/c", ""),
    "a relative one": (saving("t --trainer.default_root_dir=o", workingDir="/v"), "/v/o", ""),
    "it has only one of two variables": (saving("t --output-dir=/v/$(A)"), "/v/1", ""),
    "it has both": (saving('t --save "/v/${A}-$B"'), "", ""),
    "it has the job's name": (saving("t output_dir=/v/$(TRAINWARDEN_JOB_NAME)"), "", ""),
    "only the pod knows": (saving("t --output_dir /v/$HOSTNAME"), "", ""),
    "each mounts its own part": (
        saving("t --output_dir /v", mount={"subPathExpr": "$(TRAINWARDEN_JOB_NAME)"}),
        "",
        "",
    ),
    "an inner volume of the pod": (saving("t --output_dir /v/own/x"), "", "/v"),
    "the script chooses": (saving("t --data_dir /v/data"), "", "/v"),
    "it is given the name": (saving("t --run $TRAINWARDEN_JOB_NAME"), "", ""),
    "read-only": (saving("t", mount={"readOnly": True}), "", ""),
    "not shared": (saving("t --output_dir /v", volume={"emptyDir": {"sizeLimit": "1Gi"}}), "", ""),
}


@pytest.mark.parametrize("case", FOLDERS)
def test_jobs_that_share_an_output_folder_are_found(case):
    document, folder, volume = FOLDERS[case]

    jobs = jobs_of(document, sweep_of("A=1,2", "B=3,4"))

    assert folders.first_clash(jobs) == (("j-a-1-b-3", "j-a-1-b-4", folder) if folder else None)
    assert folders.unchecked_volume(jobs) == volume
