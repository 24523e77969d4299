from contextlib import ExitStack

import pytest

import simlog
from support.browser import chromium
from support.runs import drive, store
from support.viewing import Api

GRID = """
[vary]
maneuver = "j-turn"
mu = [0.5, 0.9]
speed_kph = [30, 50, 70]
steer_deg = [40, 80]
"""
CHANNELS = ["ax", "ay", "roll_rate", "yaw_rate", "steering_wheel_angle", "vx", "roll", "sideslip"]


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


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "turns.toml").write_text(GRID)
    simlog.run_sweep(folder / "turns.toml", folder / "logs", workers=0)
    (folder / "turns.toml").write_text(GRID.replace("70]", "70, 90]"))
    store(folder / "logs", {"s": drive(0)}, "no-roll")
    simlog.build_dataset({"channels": CHANNELS}, out=folder / "dataset", logs=folder / "logs")
    return folder


@pytest.fixture(scope="module")
def circuit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("circuit")
    simlog.run_sweep(
        {"vary": {"maneuver": "camera-laps", "track": 101}}, folder / "logs", workers=0
    )
    channels = ["frame", "speed", "steering_wheel_angle", "throttle", "brake"]
    recipe = {"rate": 10, "channels": channels, "split": {"by": "time"}}
    simlog.build_dataset(recipe, out=folder / "frames", logs=folder / "logs")
    return folder
