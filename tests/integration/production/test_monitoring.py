"""The alert rules and the dashboard, against a real Prometheus that scrapes a real controller."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import urllib3
import yaml

from tests.support import tools
from tests.support.installs import printed
from tests.support.jobs import ROOT, pytorch, role, with_gpus
from tests.support.outcomes import wait_until_running
from tests.support.waiting import eventually

MONITORING = ROOT / "deploy/monitoring"
RULES = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["spec"]
ALERTS = [rule for group in RULES["groups"] for rule in group["rules"]]


def test_each_alert_fires_when_it_should_and_only_then(tmp_path):
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(RULES))
    cases = Path(shutil.copy(Path(__file__).with_name("alerts_test.yaml"), tmp_path))

    tools.run("promtool", "check", "rules", tmp_path / "rules.yaml", home=tmp_path)
    tools.run("promtool", "test", "rules", cases, home=tmp_path)

    assert not [rule for rule in ALERTS if rule["alert"] not in cases.read_text()]


def test_the_service_monitor_selects_the_metrics_port(cluster):
    built = yaml.safe_load_all(cluster.kubectl("kustomize", str(MONITORING)).stdout)
    [monitor] = (each["spec"] for each in built if each["kind"] == "ServiceMonitor")
    [service] = printed("Service")

    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert service["metadata"]["labels"][monitor["jobLabel"]] == "trainwarden"
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]


@contextmanager
def prometheus(folder, port):
    """Yields a function that evaluates a query."""
    target = {"targets": [f"127.0.0.1:{port}"], "labels": {"service": "trainwarden"}}
    scrape = {"job_name": "trainwarden", "scrape_interval": "1s", "static_configs": [target]}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    command = [tools.path_of("prometheus"), "--web.listen-address=127.0.0.1:0"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stderr=log) as server,
    ):
        try:
            eventually(lambda: "Server is ready" in (folder / "log").read_text())
            url = f"http://127.0.0.1:{listening_port(server.pid)}/api/v1/query"
            yield lambda query: urllib3.request("GET", url, fields={"query": query}).json()
        finally:
            server.kill()


def listening_port(pid):
    """Prometheus does not log the port that it was given for 0."""
    sockets = {path.readlink().name for path in Path(f"/proc/{pid}/fd").iterdir()}
    rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines()[1:])
    [address] = (row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets)
    return int(address.partition(":")[2], 16)


def test_every_query_finds_real_metrics(api, cli, nodes, start_controller, tmp_path):
    controller = start_controller("--webhook-bind-address=127.0.0.1:0")
    wait_until_running(api, api.create(pytorch()))
    api.wait_for(api.create(pytorch("waits", {"Master": role(nodeSelector={"a": "b"})})), "Blocked")
    idle = {"Master": role(1, "Never"), "Worker": role(container=with_gpus())}
    wait_until_running(api, failing := api.create(pytorch("fails", idle)), 2)
    nodes.exit("fails-master-0", 1)
    api.wait_for(failing, "Failed")
    api.create(pytorch("holds", {"Master": role(container=with_gpus(), script="pending")}))
    assert cli("cancel", "fails").returncode == 0
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    # No alert fires here, so what is checked of those is each series that they select.
    for rule in ALERTS:
        queries += re.findall(
            r"\w+\{[^}]*\}", re.sub(r",\s*(reason!~|cause=~)\S+\"", "", rule["expr"])
        )

    with prometheus(tmp_path, controller.port) as evaluate:
        for query in queries:
            filled = query.replace("$service", ".*").replace("$__rate_interval", "1m")

            def has_data(filled=filled):
                answer = evaluate(filled)
                assert answer["status"] == "success" and answer["data"]["result"], (filled, answer)
                return True

            eventually(has_data)
