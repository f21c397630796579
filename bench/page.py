"""How soon the web page shows 5,000 jobs, and a change to them, in a real browser."""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable

from bench.scenarios import Figures, store_finished
from bench.stage import NAMESPACE, fresh_stage
from bench.work import Work

_JOBS, _CHANGES, _TIMEOUT_SECONDS = 5000, 10, 120
# Chromium looks up Google's hosts at each start. With this rule, it can reach only loopback.
ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


def find_browser() -> str | None:
    return shutil.which("chromium") or shutil.which("google-chrome")


def open_and_change(*, minimal: bool) -> Figures:
    from playwright.sync_api import sync_playwright

    with fresh_stage() as stage, sync_playwright() as playwright:
        store_finished(stage, [Work(f"old{n}", 2, minimal=minimal) for n in range(_JOBS)])
        kubectl = _seconds(lambda: stage.cluster.kubectl("get", "pytorchjobs", "-A"))
        browser = playwright.chromium.launch(executable_path=find_browser(), args=[ONLY_LOOPBACK])
        tab = browser.new_page()

        def wait_for(element: str, text: str) -> None:
            """Playwright's own waits back off to half a second, which would count as ours."""
            shows = "([id, text]) => document.getElementById(id)?.textContent.includes(text)"
            deadline = time.monotonic() + _TIMEOUT_SECONDS
            while not tab.evaluate(shows, [element, text]):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"the page did not show {text}")
                time.sleep(0.05)

        def change(number: int) -> None:
            job = Work(f"new{number}", 2, minimal=minimal)
            stage.client.create(job.kind.resource, NAMESPACE, job.as_training_job())
            wait_for("jobs", job.name)

        flags = ("--no-browser", "--port=0", f"--kubeconfig={stage.cluster.kubeconfig}")
        began = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-mtrainwarden", "ui", *flags], stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                assert server.stdout
                tab.goto(address := server.stdout.readline().strip())
                wait_for("jobs", "old")
                first = time.perf_counter() - began
                wait_for("count", f"{_JOBS:,} jobs")
                whole = time.perf_counter() - began
                tab.close()
                tab = browser.new_page()
                view = _seconds(lambda: tab.goto(address))
                slowest = max(_seconds(change, number) for number in range(_CHANGES))
            finally:
                server.terminate()
        return {"first": first, "all": whole, "view": view, "change": slowest, "kubectl": kubectl}


def _seconds(action: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - began
