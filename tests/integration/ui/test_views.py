"""Each view of the web page, in a real browser. `test_access.py` has those without logs."""

import json
import re

import pytest
import yaml
from playwright.sync_api import expect

from controller.api.logs import MARK
from tests.support.jobs import labelled, pytorch, recovering, role, with_gpus
from tests.support.lifecycle import wait_for_attempt
from tests.support.other_operators import OtherOperator, Reader
from tests.support.outcomes import wait_until_running
from tests.support.records import run_name, wait_for_record

pytestmark = pytest.mark.alone  # `logs` changes every node.

SOON = "--no-progress-after=3s"
HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>`rm`{{7*7}}'


def steps(first, last, loss=2.0):
    return "\n".join(f"step {n}/500 loss {loss / n:.4f}" for n in range(first, last + 1))


def traceback(error):
    return f'Traceback (most recent call last):\n  File "/app/train.py", line 8, in load\n{error}'


def stalled(rank, world, *stack, **fields):
    record = {"event": "stalled", "rank": rank, "world": world, "pid": rank + 1, "serial": 1}
    record |= {"joined": True, "counted": True, "stalled": 90, "still": 90, "again": 60}
    return MARK + json.dumps({**record, "where": stack[0], "stack": stack, **fields})


def waiting(rank, world):
    collective = {"waits": True, "op": "all_reduce", "group": "0", "number": 6}
    return stalled(rank, world, "step (train.py:3)", "main", groups={"0": 6}, **collective)


def single(name="j", **spec):
    return pytorch(name, {"Master": role(1, "Never", container=with_gpus(2))}, **spec)


def crash(api, logs, nodes, document, error):
    job = api.create(document)
    pod = f"{job['metadata']['name']}-master-0"
    wait_until_running(api, job, 1)
    logs.write(pod, f"{steps(1, 9)}\n{traceback(error)}")
    nodes.exit(pod, 1)
    api.wait_for(job, "Failed")
    return job


def names(page):
    return page.locator("#jobs tbody th a")


def assert_fits_a_phone(page):
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.set_viewport_size({"width": 1280, "height": 800})


def test_jobs_are_live_searched_filtered_and_grouped_also_once_deleted(
    api, controller, logs, nodes, site, page
):
    page.goto(site.address)
    expect(page.locator("#empty")).to_contain_text("No jobs yet")

    gone = crash(api, logs, nodes, single("gone"), "KeyError: 'label_ids'")
    crash(api, logs, nodes, single("typo"), "KeyError: 'label_ids'")
    wait_until_running(api, api.create(labelled(single("busy"), team="vision")), 1)
    logs.write("busy-master-0", steps(1, 40))
    api.delete(gone)
    wait_for_record(api, gone, having="deletion")

    def row(name):
        return page.locator("#jobs tbody tr").filter(has=page.get_by_role("link", name=name))

    expect(row("busy")).to_contain_text(re.compile(r"Running\s+40 / 500\s+0\.05"))
    expect(row("gone")).to_contain_text(re.compile(r"Failed deleted.*label_ids", re.DOTALL))
    assert_fits_a_phone(page)

    page.keyboard.press("/")
    page.keyboard.type("team=vision")
    expect(names(page)).to_have_text(["busy"])
    expect(page.locator("#q")).to_be_focused()
    page.reload()
    expect(names(page)).to_have_text(["busy"])
    page.fill("#q", "label_ids")
    page.select_option("#deleted", "hide")
    expect(names(page)).to_have_text(["typo"])
    page.fill("#q", "no such words")
    page.get_by_role("link", name="Clear the search").click()
    page.locator("#states").get_by_role("link", name="Running").click()
    expect(names(page)).to_have_text(["busy"])

    page.get_by_role("link", name="Failures by cause").click()
    expect(page.locator(".cause h2")).to_have_text(["Exception 2 jobs"])
    page.get_by_role("link", name="/gone").press("Enter")
    expect(page.locator("#traceback")).to_contain_text('File "/app/train.py", line 8')
    assert page.url.endswith(run_name(gone))
    expect(page.locator("#commands")).not_to_contain_text("trainwarden logs")


def test_one_job_has_its_cause_curve_timeline_and_logs_and_saves_as_a_file(
    api, controller, logs, nodes, site, page, cli, tmp_path
):
    roles = {"Master": role(1, "OnFailure"), "Worker": role(1, "OnFailure")}
    job = api.create(
        recovering(pytorch("j", roles, policy={"backoffLimit": 1}), restart_scope="job")
    )
    wait_until_running(api, job, 2)
    logs.write("j-master-0", steps(1, 30))
    page.goto(site / f"jobs/{api.namespace}/j")
    expect(page.locator("#figures")).to_contain_text(re.compile(r"Step30\s+of 500"))
    expect(page.locator("#log")).to_contain_text("step 30/500")

    logs.write("j-master-0", steps(31, 32))
    logs.write("j-worker-0", "only on the worker")
    expect(page.locator("#log")).to_contain_text("step 32/500")
    page.select_option("#replica", "worker-0")
    expect(page.locator("#log .line span")).to_have_text(["only on the worker"])

    nodes.exit("j-worker-0", 137)
    wait_for_attempt(api, job, 2, pods=2)
    logs.lines.clear()
    logs.write("j-master-0", steps(21, 60))
    expect(page.locator("#loss .legend")).to_contain_text("Restarted at step 20")
    expect(page.locator("#loss .chart .restart path.line")).to_have_count(1)

    logs.write("j-worker-0", traceback("KeyError: 'label_ids'"))
    nodes.exit("j-worker-0", 1)
    cause = "KeyError: 'label_ids' at train.py:8 (worker-0)"
    expect(page.locator("#verdict .lead")).to_have_text(cause)
    expect(page.locator("#traceback")).to_contain_text("Traceback (most recent call last):")
    moments = ["Submitted", "Running", "Restarting", "Running", "Failed"]
    expect(page.locator("#timeline li strong")).to_have_text(moments)
    assert_fits_a_phone(page)

    page.locator("#next button.copy").last.press("Enter")
    expect(page.locator("#announcement")).to_have_text("Copied")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert copied == f"trainwarden resubmit j -n {api.namespace}"

    saved = tmp_path / "ticket.html"
    assert cli("explain", "j", "--html", str(saved)).returncode == 0
    page.goto(saved.as_uri())
    expect(page.locator("#verdict .lead")).to_have_text(cause)
    expect(page.locator("#loss .chart .restart path.line")).to_have_count(1)
    # Its one style sheet passes its own policy, and it needs nothing else.
    expect(page.locator("#verdict")).to_have_css("border-left-width", "4px")
    assert page.locator("script, link, img").count() == 0


def test_the_odd_one_of_1024_ranks_stands_out(api, start_controller, logs, site, page):
    start_controller(SOON)
    torchrun = {"command": ["torchrun", "train.py"]}
    document = pytorch(roles={"Worker": role(128, container=torchrun)}, nprocPerNode="8")
    odd = stalled(517, 1024, "load (data.py:9)", "main", groups={"0": 5})
    for rank in range(1024):
        logs.write(f"j-worker-{rank // 8}", odd if rank == 517 else waiting(rank, 1024))
    wait_until_running(api, api.create(recovering(document, agent="true")), 128)

    page.goto(site / f"jobs/{api.namespace}/j/ranks")

    expect(page.locator(".map .cell.waiting")).to_have_count(1023)
    expect(page.locator(".map .odd .cell.culprit")).to_have_count(1)
    expect(page.locator("#odd li")).to_have_text([re.compile(r"worker-64 \(rank 517\) on node")])
    groups = ["worker-64 (rank 517)", "ranks 0-516,518-1023 1,023 ranks"]
    expect(page.locator("#stacks h3")).to_have_text(groups)
    expect(page.locator("#stacks mark")).to_have_text(["≠ load (data.py:9)"])
    assert_fits_a_phone(page)
    page.locator("#odd a").press("Enter")
    expect(page.locator("#replica")).to_have_value("worker-64")


def test_a_sweep_has_its_curves_together_and_its_gpu_time_is_added_up(
    api, start_controller, logs, nodes, site, page, cli, tmp_path
):
    start_controller(SOON)
    (manifest := tmp_path / "job.yaml").write_text(yaml.safe_dump(single("lr")))
    assert cli("submit", str(manifest), "--set", "LR=1,2,3").returncode == 0
    for rate, loss in ((1, 8), (2, 4), (3, 6)):
        wait_until_running(api, pytorch(f"lr-lr-{rate}"), 1)
        logs.write(f"lr-lr-{rate}-master-0", steps(1, 20, loss))
    for rate in (1, 2):
        nodes.exit(f"lr-lr-{rate}-master-0", 0)

    page.goto(site / "sweeps")
    expect(page.locator("#list tbody tr")).to_contain_text(
        re.compile(r"2 Succeeded\s+0\.2 lr-lr-2")
    )
    page.get_by_role("link", name="lr", exact=True).click()
    expect(names(page)).to_have_text(["lr-lr-2", "lr-lr-3", "lr-lr-1"])
    expect(page.locator("#jobs td[data-label=LR]")).to_have_text(["2", "3", "1"])
    expect(page.locator(".chart .curve path.line")).to_have_count(3)
    assert_fits_a_phone(page)

    page.get_by_role("link", name="GPU time").click()
    expect(page.locator("#idle tbody tr")).to_contain_text(["lr-lr-3"])
    expect(page.locator("#idle .copy")).to_have_text(
        f"trainwarden cancel lr-lr-3 -n {api.namespace}"
    )
    expect(page.locator("#by-cause")).to_contain_text("NoProgress")
    expect(page.locator("#by-namespace tbody th")).to_have_text([f"{api.namespace}3 jobs"])
    expect(page.locator("#by-day tbody tr")).to_have_count(7)
    expect(page.locator("#by-day .chart .lost rect")).to_have_count(7)
    assert_fits_a_phone(page)


def test_a_tenants_text_stays_text_in_every_view(
    api, start_controller, logs, nodes, site, page, cli, tmp_path
):
    start_controller(SOON)
    swept = labelled(single("failed"), **{"trainwarden.io/sweep": "s"})
    values = json.dumps({"LR": HOSTILE})
    swept["metadata"]["annotations"] = {"sweep.trainwarden.io/values": values}
    crash(api, logs, nodes, swept, f"ValueError: {HOSTILE}\u202e")
    container = {"command": ["t"], **with_gpus()}
    hung = pytorch("hung", {"Worker": role(2, container=container)})
    logs.write("hung-worker-0", f"{HOSTILE}\n{waiting(0, 2)}")
    logs.write("hung-worker-1", stalled(1, 2, HOSTILE, groups={"0": 5}))
    api.wait_for(api.create(recovering(hung, agent="true")), "Blocked", "NoProgress")
    (saved := tmp_path / "saved.html").write_text(cli("explain", "--html", "failed").stdout)

    jobs = site / f"jobs/{api.namespace}"
    for address, places in {
        site / "jobs": ["#jobs"],
        site / "jobs?group=cause": [".cause"],
        f"{jobs}/failed": ["#verdict", "#traceback", "#log", "#settings"],
        f"{jobs}/hung/ranks": ["#odd", "#stacks"],
        f"{jobs}/hung": ["#verdict", "#stacks", "#timeline", "#log"],
        site / f"sweeps/{api.namespace}/s": ["#jobs"],
        site / "gpu-time": ["#idle"],
        f"{jobs}/{HOSTILE.replace('/', '%2F')}": ["#empty"],
        site / f"sweeps/compare?q={HOSTILE.replace(' ', '%20')}": [],
        saved.as_uri(): ["#verdict", "#traceback"],
    }.items():
        page.goto(address)
        for place in places:
            expect(page.locator(place)).to_contain_text(HOSTILE)
        assert page.locator("body img, body script").count() == 0, address
        assert "rm" not in page.locator(".copy").all_inner_texts(), address
        assert "\u202e" not in page.content() and page.title() != "1", address


def test_a_reader_sees_another_operators_job_by_watches_alone(
    api, cluster, logs, nodes, start_site, page
):
    operator, reader = OtherOperator(api), Reader(cluster, api)
    job = operator.run(pytorch(roles={"Master": role(1, "Never"), "Worker": role(1, "Never")}))
    api.wait_for_pods(job, 2, "Running")
    site = start_site(f"--namespace={api.namespace}", kubeconfig=reader.kubeconfig)
    page.goto(site.address)
    expect(page.locator("#connection")).to_contain_text("Live")
    expect(page.locator("#limits")).to_contain_text("JobRecords")

    def lists():
        requests = cluster.audit_events(reader.user)
        assert {each["verb"] for each in requests} <= {"get", "list", "watch"}
        listed = (each["objectRef"]["resource"] for each in requests if each["verb"] == "list")
        return [resource for resource in listed if resource != "events"]

    before = lists()
    logs.write("j-master-0", traceback("RuntimeError: Connection closed by peer [10.0.0.3]:42"))
    logs.write("j-worker-0", traceback("KeyError: 'label_ids'"))
    for pod in ("j-master-0", "j-worker-0"):
        nodes.exit(pod, 1)
    operator.fail(job)

    expect(page.locator("#jobs")).to_contain_text("KeyError: 'label_ids' at train.py:8 (worker-0)")
    assert before and lists() == before
    names(page).click()
    expect(page.locator("#heading")).to_contain_text("Run by training-operator")
    expect(page.locator("#verdict")).to_contain_text("Only trainwarden's controller could know")
    assert page.locator("#no-controller").count() == 0
