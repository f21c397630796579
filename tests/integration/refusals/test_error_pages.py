"""A proxy's error page says nothing of a job or an object. Only the API server's Status does."""

import json

import pytest

from controller.kinds import enabled_kinds
from controller.kube.client import Client
from controller.kube.credentials import load_credentials
from controller.kube.discovery import served_resources
from controller.kube.errors import ApiError
from controller.runtime.http_server import Request
from controller.settings import JobSettings
from controller.webhook import registration
from controller.webhook.server import Reviewer
from tests.support.api import state
from tests.support.cli import trainwarden
from tests.support.controller import Controller
from tests.support.error_pages import HTML, ErrorPages
from tests.support.health import Account, shipped_grants
from tests.support.jobs import pytorch
from tests.support.outcomes import wait_for_more, wait_until_running
from tests.support.waiting import eventually

# Go's default page, which both the API server and proxies such as Traefik send.
NO_ROUTE = b"404 page not found\n"
PAGES = {
    "html-400": (400, HTML),
    "html-403": (403, HTML),
    "html-404": (404, HTML),
    "html-413": (413, HTML),
    "html-422": (422, HTML),
    "json": (400, b'{"kind": "Error", "reason": "BadRequest", "message": "no"}'),
    "known-phrase": (502, b"the request is too large"),
}
DRY_RUN = r"^POST \S+/pods\?.*dryRun"
REAL_CREATE = r"^POST \S+/pods\?(?!.*dryRun)"


@pytest.fixture
def proxy(cluster):
    with ErrorPages(cluster) as proxy:
        yield proxy


@pytest.fixture
def kubeconfig(cluster, namespace, proxy):
    """Leads through the proxy, with the controller's rights and those of a job's author."""
    author = {("create", "kubeflow.org", "pytorchjobs"), ("get", "kubeflow.org", "*")}
    return proxy.kubeconfig(Account(cluster, namespace, shipped_grants() | author).kubeconfig)


@pytest.fixture
def client(kubeconfig):
    with Client(load_credentials(str(kubeconfig))) as client:
        yield client


@pytest.mark.parametrize(
    ("request_line", "page"),
    [(DRY_RUN, "html-400"), *((REAL_CREATE, page) for page in PAGES)],
    ids=["dry-run", *PAGES],
)
def test_a_create_is_retried_and_the_job_then_runs(
    cluster, api, proxy, kubeconfig, request_line, page
):
    proxy.answer(request_line, *PAGES[page])
    flags = (f"--namespace={api.namespace}", "--blocked-after=1s")
    with Controller(cluster, *flags, kubeconfig=kubeconfig):
        job = api.create(pytorch())
        eventually(lambda: state(api.refresh(job)) in ("Blocked", "Failed"))
        last = api.refresh(job)["status"]["conditions"][-1]
        assert (last["type"], last["reason"]) == ("Blocked", "APIUnavailable")
        assert PAGES[page][1].decode() in last["message"]
        wait_for_more(lambda: proxy.answered, 1)

        proxy.recover()
        wait_until_running(api, job)


@pytest.mark.parametrize(
    ("request_line", "body"),
    [("^GET /apis/kubeflow.org", HTML), ("^GET ", NO_ROUTE)],
    ids=["html", "no-route"],
)
def test_discovery_does_not_take_a_404_page_for_missing_crds(proxy, client, request_line, body):
    assert served_resources(client, "absent.example.com") == set()
    proxy.answer(request_line, 404, body)

    with pytest.raises(ApiError, match="404"):
        served_resources(client, "kubeflow.org")


def test_the_webhook_admits_a_job_whose_dry_run_gets_a_page(namespace, proxy, client):
    proxy.answer(DRY_RUN, 400)
    job = pytorch()
    job["metadata"]["namespace"] = namespace
    asked = {"uid": "u", "kind": {"version": "v1", "kind": "PyTorchJob"}, "object": job}
    reviewer = Reviewer(client, enabled_kinds((), JobSettings()), None)

    reply = reviewer.handle(Request(registration.PATH, {}, json.dumps({"request": asked}).encode()))

    assert proxy.answered
    assert json.loads(reply.body)["response"] == {"uid": "u", "allowed": True}


@pytest.mark.parametrize("request_line", [r"^POST \S+/pytorchjobs", DRY_RUN], ids=["job", "pod"])
def test_validate_reports_no_answer_rather_than_a_fault(
    namespace, proxy, kubeconfig, tmp_path, request_line
):
    file = tmp_path / "job.json"
    file.write_text(json.dumps(pytorch()))
    proxy.answer(request_line, 400)

    result = trainwarden("validate", "--server", "-n", namespace, file, KUBECONFIG=kubeconfig)

    assert result.returncode == 3, result.stdout
    assert HTML.decode() in result.stderr


@pytest.mark.parametrize("code", [403, 404])
def test_explain_does_not_call_a_job_missing(api, proxy, kubeconfig, code):
    api.create(pytorch())
    proxy.answer(r"^GET \S+/pytorchjobs/j$", code)

    result = trainwarden("explain", "j", "-n", api.namespace, KUBECONFIG=kubeconfig)

    assert result.returncode == 3
    assert HTML.decode() in result.stderr
