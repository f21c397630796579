"""`trainwarden ui` as a process, and a real browser that opens it."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from bench.page import ONLY_LOOPBACK, find_browser
from tests.support.tiers import cannot_run
from tests.support.web import Site

PATIENCE_MS = 60_000


# Playwright keeps an event loop running in the main thread, which other files' tests must not meet.
@pytest.fixture(scope="module")
def browser():
    if not (program := find_browser()):
        cannot_run("browser", "neither chromium nor google-chrome is on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=[ONLY_LOOPBACK]) as browser,
    ):
        yield browser


@pytest.fixture
def page(browser):
    """It fails the test if a script breaks, or if a page breaks its policy or asks another host."""
    faults = []

    def logged(message):
        # A request that fails is a state that the page is made to show.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def requested(request):
        if not request.url.startswith(("http://127.0.0.1:", "file:")):
            faults.append(request.url)

    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", logged)
        page.on("request", requested)
        page.on("pageerror", lambda error: faults.append(error))
        yield page
    assert faults == []


@pytest.fixture
def start_site(cluster, tmp_path):
    """Takes the command's flags, and a `kubeconfig` in place of the administrator's."""
    with ExitStack() as cleanup:
        yield lambda *flags, kubeconfig=cluster.kubeconfig: cleanup.enter_context(
            Site(kubeconfig, tmp_path, *flags)
        )


@pytest.fixture
def site(start_site, namespace):
    return start_site(f"--namespace={namespace}")
