"""Who may open the web page, and what it shows when it cannot show jobs."""

import http.client
import socket
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.support.api import Api
from tests.support.cli import trainwarden
from tests.support.jobs import pytorch
from tests.support.proxy import Proxy


def ask(site, path, method="GET", **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", site.port)) as connection:
        connection.request(method, path, headers=headers)
        reply = connection.getresponse()
        return reply.status, reply.headers, reply.read().decode()


def test_only_its_own_address_host_and_origin_get_an_answer(api, site, start_site):
    api.create(pytorch("private"))
    own, root = f"127.0.0.1:{site.port}", f"/{site.secret}"
    paths = ("/", "/jobs", "/static/page.js", f"/jobs/{api.namespace}/private/logs")

    for path in paths:
        for prefix in ("", "/wrong", root[:-1], f"/{start_site().secret}" * (path == "/")):
            assert ask(site, prefix + path)[0] == 403
        assert ask(site, root + path, Host=f"rebound.example.test:{site.port}")[0] == 403
        for origin in ("http://example.test", "http://127.0.0.1:1", "null"):
            assert ask(site, root + path, Origin=origin)[0] == 403
    assert ask(site, f"{root}/static/../server.py")[0] == 403
    assert ask(site, f"{root}/jobs", "POST")[0] == 405

    status, headers, _ = ask(site, f"{root}/jobs", Origin=f"http://{own}")
    assert (status, headers["Referrer-Policy"]) == (200, "no-referrer")
    policy = headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    # All of 127.0.0.0/8 is loopback, and a server on every address would answer here too.
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", site.port))


def test_what_keeps_it_from_starting_or_saving_is_named(api, site, cli, tmp_path):
    api.create(pytorch())

    taken = cli("ui", "--no-browser", f"--port={site.port}")
    no_cluster = trainwarden("ui", "--no-browser", KUBECONFIG=tmp_path / "missing")
    unwritable = cli("explain", "j", "--html", str(tmp_path / "missing" / "j.html"))

    assert (taken.returncode, taken.stdout, "--port 0" in taken.stderr) == (3, "", True)
    assert (no_cluster.returncode, no_cluster.stdout) == (3, "")
    assert unwritable.returncode == 1 and "No such file or directory" in unwritable.stderr


def test_it_spans_namespaces_and_says_what_it_does_not_have(api, cluster, start_site, page):
    cluster.create_namespace(other := f"{api.namespace}-b")
    with Api(cluster.kubeconfig, other) as second:
        jobs = [(each, each.create(pytorch(api.namespace))) for each in (api, second)]
        site = start_site()

        page.goto(site / f"jobs?q={api.namespace}&sort=name")
        rows = page.locator("#jobs tbody th small")
        expect(rows).to_have_text([f"{each.namespace} · PyTorchJob" for each, _ in jobs])
        page.select_option("#namespace", other)
        expect(rows).to_have_count(1)
        second.delete(jobs[1][1])
        expect(page.locator("#empty")).to_contain_text("No job matches")

    page.goto(site / f"jobs/{other}/missing")
    expect(page.locator("#empty")).to_contain_text(f"There is no job {other}/missing")


def test_a_user_without_rights_is_told_so(api, cluster, start_site, page):
    page.goto(start_site(kubeconfig=cluster.kubeconfig_for(api.namespace)).address)

    expect(page.locator("#empty")).to_contain_text("You may not list jobs here")
    expect(page.locator("#empty")).to_contain_text(f'User "{api.namespace}" cannot list')
    expect(page.locator("#connection")).to_contain_text("Forbidden")


def test_it_shows_that_it_loads_has_lost_the_cluster_or_has_stopped(api, cluster, start_site, page):
    api.create(pytorch("first"))
    with Proxy(cluster.server) as proxy:
        proxy.go_silent()
        kubeconfig = proxy.kubeconfig(cluster.kubeconfig)
        site = start_site(f"--namespace={api.namespace}", kubeconfig=kubeconfig)
        page.goto(site.address)
        expect(page.locator("#loading")).to_be_visible()

        proxy.refuse()
        expect(page.locator("#empty")).to_contain_text("The cluster does not answer")
        proxy.heal()
        expect(page.locator("#jobs")).to_contain_text("first")

        proxy.refuse()
        expect(page.locator("#trouble")).to_be_visible()
        expect(page.locator("#jobs")).to_contain_text("first")
        api.create(pytorch("second"))
        proxy.heal()
        expect(page.locator("#jobs")).to_contain_text("second")
        expect(page.locator("#trouble")).to_have_count(0)

        expect(page.locator("#stopped")).to_be_hidden()
        site.stop()
        expect(page.locator("#stopped")).to_be_visible()
