from contextlib import ExitStack

import pytest

import simlog
from support.browser import chromium
from support.viewing import Api


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *arguments, **options: Api(
            stack.enter_context(simlog.Viewer(*arguments, port=0, **options))
        )


@pytest.fixture
def api(serve, logs):
    return serve(logs)


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def visit(browser, serve):
    """Opens a view. The test fails on any console error, and on any request to another server.

    Chromium logs each error response, so a test names the `statuses` that it expects.
    """
    context = browser.new_context(viewport={"width": 1400, "height": 900}, color_scheme="light")
    context.set_default_timeout(90_000)
    errors = []

    def open_page(api, view="", statuses=()):
        page = context.new_page()

        def on_console(line):
            expected = any(f"responded with a status of {n}" in line.text for n in statuses)
            if line.type == "error" and not expected:
                errors.append(line.text)

        def on_request(request):
            if not request.url.startswith(api.origin):
                errors.append(request.url)

        page.on("console", on_console)
        page.on("pageerror", lambda error: errors.append(error.stack or error.message))
        page.on("request", on_request)
        page.goto(f"{api.viewer.url}#/{view}")
        return page

    yield open_page
    context.close()
    assert errors == []
