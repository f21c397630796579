"""`trainwarden validate`, without a cluster."""

import json
import resource
import subprocess

import pytest
import yaml
from click.testing import CliRunner

from tests.support.cli import COMMAND
from tests.support.jobs import ROOT, env_of, mpi, pytorch, recovering, role
from tests.support.trainjobs import runtime, trainjob
from trainwarden.cli import main
from trainwarden.validate.documents import MAX_BYTES, Reader

GOOD = """\
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: j
spec:
  pytorchReplicaSpecs:
    Master:
      template: &pod
        spec:
          containers:
          - name: pytorch
            image: train
    Worker:
      replicas: 2
      template: *pod
"""
BAD = GOOD.replace("replicas: 2", "replicas: -2")


def validate(data, *flags):
    return CliRunner().invoke(main, ["validate", "-", *flags], input=data, catch_exceptions=False)


def findings(data):
    result = validate(data, "-ojson")
    found = json.loads(result.stdout)["findings"]
    assert result.exit_code == any(each["severity"] == "error" for each in found)
    return [f"{f['line']} {f['severity']} {f['path']}: {f['message']}" for f in found]


def with_container(line):
    return GOOD.replace("image: train", f"image: train\n            {line}")


def test_our_examples_pass_as_a_folder():
    runtimes = CliRunner().invoke(main, ["manifests", "--runtimes"]).stdout
    result = CliRunner().invoke(main, ["validate", str(ROOT / "examples"), "-"], input=runtimes)
    assert (result.exit_code, result.stdout) == (0, "")
    assert result.stderr.startswith(
        f"{len(list(ROOT.glob('examples/*.yaml')))} jobs and 5 runtimes"
    )


def test_a_finding_has_its_file_line_and_path():
    path = "spec.pytorchReplicaSpecs.Worker.replicas"
    assert validate(BAD).stdout == f"<stdin>:14: error: {path}: must be at least 0, not -2\n"


FORMS = {
    "crlf": (BAD.replace("\n", "\r\n").encode(), 14),
    "bom": (BAD.encode("utf-8-sig"), 14),
    "utf-16": (BAD.encode("utf-16"), 14),
    "after other kinds": (f"---\nkind: Service\n--- # next\n\n---\n{BAD}", 19),
    "list": ("kind: List\nitems:\n- " + BAD.replace("\n", "\n  "), 16),
    "json with tabs": (json.dumps(yaml.safe_load(BAD), indent="\t"), 22),
    "json stream": ('{"kind": "Service"}\n' + json.dumps(yaml.safe_load(BAD)), 2),
}


@pytest.mark.parametrize(("data", "line"), FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_finding(data, line):
    [finding] = findings(data)
    assert finding.startswith(f"{line} error spec.pytorchReplicaSpecs.Worker.replicas")


LAUGHS = "a0: &a0 [x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
CHAIN = "a0: &a0 x\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 200))
FAULTY = [
    (with_container("resource: {}"), "13 error", "did you mean resources?"),
    (with_container("quantumFoam: 1"), "13 warning", "is not a known field"),
    (with_container("env: [{name: A, value: no}]"), "13 error", "not false; quote it"),
    (with_container("env: [{value: b}]"), "13 error", "env[0].name: is required"),
    (with_container("resources: {limits: {memory: '4Gi '}}"), "13 error", 'not "4Gi "'),
    (
        with_container("resources: {requests: {nvidia.com/gpu: 8}}"),
        "13 error",
        "limits.nvidia.com/gpu: must equal the request, 8",
    ),
    (with_container("image: other"), "13 warning", "is given twice"),
    (GOOD.replace("Worker:", "Workers:"), "13 error", "did you mean Worker?"),
    (GOOD.replace("PyTorchJob", "PytorchJob"), "2 error", "did you mean PyTorchJob?"),
    (GOOD.replace("/v1", "/v2"), "1 error", "must be kubeflow.org/v1"),
    (GOOD.replace("name: j", "nam: j"), "3 error", "metadata.name: is required"),
    (GOOD.replace("name: j", "name: {{ .Name }}"), "4 error", "Is it a template?"),
    (
        GOOD.replace("  name: j", "  name: j\n  annotations:\n    trainwarden.io/x: a"),
        "6 error",
        "x]",
    ),
    (GOOD.replace("    Worker", "\tWorker"), "13 error", "is not YAML"),
    (GOOD.replace("*pod", "*nod"), "15 error", "no anchor"),
    (f"kind: Service\n---\n{GOOD}".replace("\n", "\r"), "2 error", "would drop"),
    (f"```yaml\n{GOOD}```", "1 error", "fence"),
    ("apiVersion: trainer.kubeflow.org/v1alpha1\nkind: TrainJob.", "2 error", "mean TrainJob?"),
    ("just words", "1 error", "is not an object"),
    (b"\x00\x01\xff", "1 error", "is not YAML"),
    (LAUGHS, "8 error", "expands to more than"),
    (CHAIN, "101 error", "nested more than"),
    ("[" * 100_000, "1 error", "nest"),
    ('{"a":' * 500 + "1" + "}" * 500, "1 error", "nested more than"),
    (b"#" * (MAX_BYTES + 1), "1 error", "is larger than"),
]


@pytest.mark.parametrize(("data", "start", "words"), FAULTY, ids=range(len(FAULTY)))
def test_a_fault_is_named(data, start, words):
    found = findings(data)
    assert any(each.startswith(start) and words in each for each in found), found


def test_a_bad_document_or_file_hides_no_other(tmp_path):
    result = validate(f"a: [\n---\n{BAD}", str(tmp_path / "absent.yaml"))
    assert [line.split(": ")[2] for line in result.stdout.splitlines()] == [
        "is not YAML",
        "spec.pytorchReplicaSpecs.Worker.replicas",
        "cannot be read",
    ]


def test_text_from_a_file_cannot_steer_the_terminal():
    output = validate(with_container(r'"\e]0;owned\a\x9b2J": 1')).output
    assert "owned" in output
    assert output.replace("\n", "").isprintable()


def test_render_prints_the_children_of_a_suspended_job_too_but_no_key():
    document = mpi(policy={"suspend": True}, launcherCreationPolicy="WaitForWorkersReady")
    result = validate(json.dumps(recovering(document, restart_scope="job")), "--render")

    children = {each["kind"]: each for each in yaml.safe_load_all(result.stdout)}
    assert list(children) == ["Service", "ConfigMap", "Secret", "Pod", "Job"]
    assert set(children["Secret"]["data"].values()) == {""}
    assert children["Job"]["spec"]["template"]["spec"]["restartPolicy"] == "Never"


@pytest.mark.parametrize("output", [(), ("-ojson",)], ids=["yaml", "json"])
def test_a_job_whose_pods_exceed_the_memory_is_rendered_as_a_stream(tmp_path, output):
    document = pytorch(roles={"Worker": role(10_000)})
    [container] = document["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"][
        "containers"
    ]
    container["env"] = [{"name": f"V{i}", "value": "x" * 1000} for i in range(480)]
    (tmp_path / "job.json").write_text(json.dumps(document))

    with subprocess.Popen(
        [*COMMAND, "validate", "--render", *output, tmp_path / "job.json"],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30)),
    ) as process:
        has_a_pod = any(b"V479" in line for line in process.stdout)
        process.kill()

    assert has_a_pod


def test_rendered_yaml_and_json_mean_the_same_to_kubectl():
    document = pytorch(roles={"Worker": role(2)})
    [container] = document["spec"]["pytorchReplicaSpecs"]["Worker"]["template"]["spec"][
        "containers"
    ]
    container["args"] = ["1e-4", "y", "0o7", "é\x1b\n"]

    as_yaml = validate(json.dumps(document), "--render").stdout
    as_json = json.loads(validate(json.dumps(document), "--render", "-ojson").stdout)

    assert [each.value for each in Reader().documents(as_yaml.encode())] == as_json["children"]
    [pod, _] = (each for each in as_json["children"] if each["kind"] == "Pod")
    assert pod["spec"]["containers"][0]["args"] == container["args"]
    assert json.loads(validate("", "--render", "-ojson").stdout)["children"] == []


def test_generate_name_will_do_for_a_name():
    assert findings(json.dumps(pytorch() | {"metadata": {"generateName": "j-"}})) == []


def test_a_warning_fails_only_under_strict():
    ineffective = json.dumps(pytorch(policy={"schedulingPolicy": {"queue": "q"}}))

    assert "warning: spec.runPolicy.schedulingPolicy: has no effect" in validate(ineffective).stdout
    assert validate(ineffective).stdout.endswith("if it does, give validate that flag too\n")
    assert validate(ineffective).exit_code == 0
    assert validate(ineffective, "--strict").exit_code == 1
    assert validate(ineffective, "--strict", "--gang-scheduler-name=volcano").exit_code == 0


def test_a_gang_scheduler_does_not_keep_the_pods_from_being_rendered():
    rendered = validate(GOOD, "--render", "--gang-scheduler-name=volcano").stdout
    assert rendered == validate(GOOD, "--render").stdout


@pytest.mark.parametrize("data", ["", "# later\n", "kind: Service\n", "kind: List\nitems: []\n"])
def test_a_file_with_no_job_gets_a_warning(data):
    assert findings(data) == ["0 warning : has no job of a kind that trainwarden runs"]


def test_a_folder_needs_a_job_in_only_one_of_its_files(tmp_path):
    (tmp_path / "service.yaml").write_text("kind: Service")
    assert validate(GOOD, str(tmp_path)).stdout.startswith(f"{tmp_path}: warning: has no job")
    (tmp_path / "job.yaml").write_text(GOOD)
    assert validate(GOOD, str(tmp_path), "--strict").exit_code == 0


def test_a_role_in_the_wrong_case_is_an_error_only_in_a_queue():
    lower = GOOD.replace("Worker:", "worker:")
    queued = lower.replace("name: j", "{name: j, labels: {kueue.x-k8s.io/queue-name: q}}")
    assert [each.split()[1] for each in findings(lower) + findings(queued)] == ["warning", "error"]


def test_the_metrics_of_an_autoscaler_are_known_down_to_their_fields():
    def with_target(**target):
        metric = {"type": "Resource", "resource": {"name": "cpu", "target": target}}
        return json.dumps(pytorch(roles={"Worker": role(2)}, elasticPolicy={"metrics": [metric]}))

    assert findings(with_target(type="Utilization", averageUtilization=70)) == []
    [misspelt] = findings(with_target(type="Utilization", averageUtilisation=70))
    assert misspelt.endswith("did you mean averageUtilization?")
    [quantity] = findings(with_target(type="AverageValue", averageValue="4GB"))
    assert "averageValue: must be a quantity" in quantity


NBSP = "\u00a0"
SPACES = {
    "a tab for indentation": (GOOD.replace("    Worker", "\tWorker"), "13 error", "a tab"),
    "a tab after spaces": (GOOD.replace("      replicas", "    \treplicas"), "14 error", "a tab"),
    "all indentation": (GOOD.replace("  ", NBSP * 2), "4 error", "(U+00A0) in column 1"),
    "before a key": (GOOD.replace(" replicas", f" {NBSP}replicas"), "14 error", "no-break space"),
    "after a colon": (GOOD.replace("replicas: ", f"replicas:{NBSP}"), "14 error", "column 16"),
    "after a dash": (GOOD.replace("- name", f"-{NBSP}name"), "11 error", "no-break space"),
    "an empty line": (GOOD.replace("\nspec:", f"\n{NBSP}\nspec:"), "5 error", "no-break space"),
    "in a command": (with_container(f"args: ['a{NBSP}b']"), "13 warning", "no-break space"),
    "in a script": (
        with_container(f"args:\n            - |\n              a\n              b{NBSP}c"),
        "16 warning",
        "column 16",
    ),
    "zero width": (GOOD.replace("train", "train\u200b"), "12 warning", "(U+200B)"),
}


@pytest.mark.parametrize(("data", "start", "words"), SPACES.values(), ids=SPACES)
def test_what_only_looks_like_a_space_is_named(data, start, words):
    [finding] = findings(data)
    assert finding.startswith(start)
    assert words in finding


def test_a_no_break_space_in_a_comment_or_an_escape_is_left_alone():
    assert findings(with_container(f'args: ["a\\u00a0b"] #{NBSP}why')) == []
    [finding] = findings(f"#{NBSP}why\n{GOOD}  a: b: c\n")
    assert "U+00A0" not in finding


def test_the_controllers_accelerators_give_the_number_of_processes():
    job = trainjob(trainer={"resourcesPerNode": {"limits": {"example.test/chip": 4}}})
    data = yaml.safe_dump_all([runtime(), job])

    assert "--accelerators" in validate(data).stdout
    rendered = validate(data, "--accelerators=example.test/chip", "--strict", "--render")
    *_, pod = yaml.safe_load_all(rendered.stdout)
    assert (rendered.exit_code, env_of(pod)["PET_NPROC_PER_NODE"]) == (0, "4")
