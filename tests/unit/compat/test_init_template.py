"""The template file that replaces PyTorch's init container."""

import pytest

from controller.kinds.master_wait import render
from tests.support.jobs import pytorch, role
from tests.support.kinds import pod_of

HEAD = "- name: wait\n  image: {{.InitContainerImage}}\n"
WAIT = {"name": "wait", "image": "tools:1"}


def rendered(template):
    return render(template, "j-master-0", "tools:1", 7)


@pytest.mark.parametrize(
    ("rest", "fields"),
    [
        ("  args: ['{{.MasterAddr}}:{{.MaxTries}}']", {"args": ["j-master-0:7"]}),
        ("  args: ['{{ .MasterAddr }}']", {"args": ["j-master-0"]}),
        ("  args: ['to  {{- .MasterAddr -}}  :1']", {"args": ["toj-master-0:1"]}),
        ("  args: [{{.MaxTries}}, true]", {"args": ["7", "true"]}),
        ("  env: [{name: N_, value: {{.MaxTries}} }]", {"env": [{"name": "N_", "value": "7"}]}),
        ("  args: ['${A} $(B) {c}']", {"args": ["${A} $(B) {c}"]}),
        ("{{/* a comment */}}", {}),
        ("---\n", {}),
    ],
)
def test_it_renders_as_in_go(rest, fields):
    assert rendered(HEAD + rest) == [WAIT | fields]


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (HEAD + "  args: ['{{.MasterPort}}']", ".MasterPort"),
        ("{{if .MasterAddr}}\n" + HEAD + "{{end}}", "if .MasterAddr"),
        (HEAD + "  args: ['{{.MasterAddr}']", "{{.MasterAddr"),
        ("name: wait\nimage: tools", "list of containers"),
        ("- name: wait", "an image"),
        ("- name: [", "not YAML"),
    ],
)
def test_what_cannot_be_rendered_is_refused_with_its_cause(template, cause):
    with pytest.raises(ValueError) as refusal:
        rendered(template)
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("template", "names"),
    [
        (None, ["own", "init-pytorch"]),
        (HEAD + "- {name: more, image: more}", ["own", "wait", "more"]),
        *((empty, ["own"]) for empty in ("[]", "", "# nothing\n")),
    ],
)
def test_it_replaces_our_container_on_workers_and_an_empty_one_removes_it(template, names):
    own = [{"name": "own", "image": "own"}]
    job = pytorch("j", {"Master": role(), "Worker": role(initContainers=own)})
    worker, master = (
        pod_of(job, name, init_container_template=template)["spec"] for name in ("Worker", "Master")
    )
    assert [each["name"] for each in worker["initContainers"]] == names
    assert "initContainers" not in master


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("[" * 5000 + "]" * 5000, "nested too deeply"),
        ("- &loop {name: a, image: b, env: [*loop]}", "nested too deeply"),
        ("- name: a\n\timage: b", "line 2 has a tab"),
        ("- name:\u00a0a\n  image: b", "line 1 has a no-break space"),
    ],
    ids=["deep", "loop", "tab", "no-break space"],
)
def test_a_template_that_cannot_be_read_is_refused_with_the_cause(template, words):
    with pytest.raises(ValueError, match=words):
        render(template, "master", "image", 1)
