import shutil
from contextlib import ExitStack

import pytest

import simlog
from support.viewing import Api

QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *given, **options: Api(
            stack.enter_context(simlog.Viewer(*given, port=0, **options))
        )


@pytest.fixture
def api(serve, logs):
    return serve(logs)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    if (program := shutil.which("chromium") or shutil.which("chromium-browser")) is None:
        pytest.skip("chromium is not on PATH; scripts/setup-system installs it")
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET.split())


@pytest.fixture
def visit(browser, serve):
    """Opens a view. The test fails on any console error, and on any request to another server."""
    context = browser.new_context(viewport={"width": 1400, "height": 900}, color_scheme="light")
    context.set_default_timeout(90_000)
    faults = []

    def open_page(api, view=""):
        page, own = context.new_page(), (api.origin, f"blob:{api.origin}")
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page.goto(f"{api.viewer.url}#/{view}")
        return page

    yield open_page
    context.close()
    assert faults == []
