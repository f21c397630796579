"""A controller that could not do its work refuses to start, and says all that is wrong."""

import re

import pytest

from tests.support.controller import Controller
from tests.support.health import Account, shipped_grants, token_kubeconfig


@pytest.fixture
def last_words(cluster, tmp_path):
    """Runs a controller that must fail, and returns the one line that says why."""

    def last_words(kubeconfig, *flags):
        termination_log = tmp_path / "termination-log"
        termination_log.write_text("left over\n" * 1000)
        flags = (*flags, f"--termination-log={termination_log}")
        controller = Controller(cluster, *flags, kubeconfig=kubeconfig).launch()
        assert controller.wait_for_exit() == 1, controller.log
        assert "Traceback" not in controller.log
        assert "Started workers" not in controller.log
        line = controller.log.splitlines()[-1].removeprefix("Error: ")
        assert termination_log.read_text() == f"{line}\n"
        assert len(line.encode()) < 4096  # The kubelet reads no more.
        return line

    return last_words


def listed_in(message):
    """The (verb, target) pairs of "... permissions: get, list on pods; create on events. ..."."""
    listing = re.search(r"lacks these permissions: (.*)\. ", message)[1]
    entries = (entry.split(" on ") for entry in listing.split("; "))
    return {(verb, target) for verbs, target in entries for verb in verbs.split(", ")}


def test_without_any_rights_it_names_itself_and_every_permission(cluster, last_words):
    message = last_words(cluster.kubeconfig_for("nobody"))

    assert message.startswith("nobody lacks ")
    assert listed_in(message) >= {
        *((verb, "pods") for verb in ("list", "watch", "create", "patch", "delete")),
        *((verb, "secrets") for verb in ("list", "watch", "create")),
        ("create", "events"),
        ("delete", "jobs.batch"),
        ("watch", "mpijobs.kubeflow.org"),
        ("update", "pytorchjobs.kubeflow.org/status"),
    }


def test_missing_write_verbs_are_found_though_the_caches_could_sync(cluster, namespace, last_words):
    withheld = {
        ("create", "", "services"),
        ("delete", "", "pods"),
        ("get", "", "pods/log"),
        ("watch", "", "resourcequotas"),
        ("update", "kubeflow.org", "mpijobs/status"),
    }
    account = Account(cluster, namespace, shipped_grants() - withheld)

    message = last_words(account.kubeconfig, f"--namespace={namespace}")

    assert message.startswith(f"{account.user} lacks ")
    assert listed_in(message) == {
        ("create", f"services in namespace {namespace}"),
        ("delete", f"pods in namespace {namespace}"),
        ("get", f"pods/log in namespace {namespace}"),
        ("watch", f"resourcequotas in namespace {namespace}"),
        ("update", f"mpijobs.kubeflow.org/status in namespace {namespace}"),
    }


def test_rights_in_one_namespace_serve_that_one_and_not_the_cluster(cluster, namespace, last_words):
    kubeconfig = cluster.kubeconfig_for("tenant")
    binding = ("--clusterrole=trainwarden", "--user=tenant", f"--namespace={namespace}")
    cluster.kubectl("create", "rolebinding", "tenant", *binding)

    with Controller(cluster, f"--namespace={namespace}", kubeconfig=kubeconfig) as controller:
        assert "May not list and watch Namespaces" in controller.log
    assert ("list", "pods") in listed_in(last_words(kubeconfig))


def test_a_refused_token_is_named_by_its_source_and_never_shown(cluster, tmp_path, last_words):
    (tmp_path / "token").write_text("s3cret-and-wrong")
    kubeconfig = token_kubeconfig(cluster, tmp_path / "token")

    message = last_words(kubeconfig)

    assert "401 Unauthorized" in message
    assert str(kubeconfig) in message
    assert "s3cret" not in message
