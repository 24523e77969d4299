"""The page in real Chromium: its empty views, its errors, and plots of any channel."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

import simlog
from simlog.schemas.run import Losses, StreamInfo
from support.pages import (
    DIGIT,
    coloured_pixels,
    drag,
    readout,
    url_parameters,
)
from support.runs import drive, sim, store, ticks
from support.sweeps import until

MARKUP = '<img src="x" onerror="document.title=1">'


def test_every_view_says_how_to_fill_it_and_then_fills(api, visit, logs):
    page = visit(api)
    for key, command in zip(
        "23451", ["run", "build-dataset", "train", "drive", "import"], strict=True
    ):
        expect(page.locator(".empty")).to_be_visible()
        page.keyboard.press(key)
        expect(page.locator(".empty pre")).to_contain_text(command)
    store(logs, {"s": drive(0)})
    expect(readout(page, "yaw_rate")).to_have_count(1)
    page.keyboard.press("t")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Light or dark")


def test_an_error_response_shows_its_problem_and_remedy(api, visit, logs):
    still, damaged = (store(logs, {"s": sim(ticks(1), ay=1)}) for _ in "ab")
    (damaged.folder / "run.json").write_text("{")
    for view, status, text in (
        ("runs?run=absent", 404, r'has no run "absent"\. Name its folder with --logs'),
        (f"runs?run={still.id}&by=distance", 422, r"no speed or position.*Plot by time"),
        (f"runs?run={damaged.id}", 422, r"run\.json: .*Restore it"),
        ("grids?peak=no-name", 400, r"peak: .*no-name"),
    ):
        page = visit(api, view, statuses=[status])
        expect(page.get_by_role("alert")).to_have_text(re.compile(text))


def test_runs_are_filtered_zoomed_overlaid_and_restored_from_the_address(project, serve, visit):
    page = visit(serve(project / "logs"))
    expect(page.locator(".item")).to_have_count(13)
    page.keyboard.press("/")
    page.keyboard.type("mu=0.9 steer_deg>50")
    page.keyboard.press("Enter")
    expect(page.locator(".item")).to_have_count(3)
    page.keyboard.press("j")
    expect(page.locator("aside.right")).to_contain_text("steer_deg 80")
    until(lambda: coloured_pixels(page.locator(".strip canvas").first) > 300)
    until(lambda: coloured_pixels(page.get_by_label("Track map")) > 100)
    until(lambda: coloured_pixels(page.get_by_label("g-g diagram")) > 100)

    drag(page, 0.5, 0.9)
    page.locator(".over").first.click()
    address = url_parameters(page, "start", "end", "at")
    rows = simlog.open_run(address["run"], project / "logs").channels(["speed"])
    length = rows["t_ns"][-1] / 1e9
    assert [float(address[n]) / length for n in ("start", "end")] == pytest.approx(
        [0.5, 0.9], abs=0.01
    )
    speed = rows["speed"][round(float(address["at"]) * 100)]
    expect(readout(page, "speed")).to_have_text(f"{speed * 3.6:.4g}")
    page.mouse.move(0, 0)
    page.keyboard.press("u")
    expect(readout(page, "speed")).to_have_text(f"{speed:.4g}")
    page.reload()
    expect(readout(page, "speed")).to_have_text(f"{speed:.4g}")

    page.keyboard.press("c")
    page.keyboard.type("imu:ay")
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    expect(readout(page, "imu:ay")).to_have_text(DIGIT)
    page.locator(".item input").nth(2).check()
    page.keyboard.press("d")
    expect(readout(page, "speed")).to_have_text(["", ""])
    until(lambda: coloured_pixels(page.locator(".strip canvas").first) > 300)
    page.keyboard.press(" ")
    expect(page.get_by_label("Cursor")).to_have_text(re.compile(r"^\d+\.\d m"))
    expect(readout(page, "speed")).to_have_text([DIGIT, DIGIT])


def test_faults_show_where_they_occur_and_a_stretch_can_be_marked(api, visit, logs):
    stream = drive(0, seconds=60)
    stream["ay"] = np.where(np.arange(6001) == 4000, 900, stream["ay"])
    kept = {name: np.delete(values, np.s_[1001:1500]) for name, values in stream.items()}
    infos = {MARKUP: StreamInfo(losses=Losses(causes={"queue": 499}))}
    run = store(logs, {MARKUP: kept}, tags={"name": MARKUP, MARKUP: MARKUP}, infos=infos)
    page = visit(api)
    check = page.get_by_label("Check")
    expect(check).to_contain_text("lost 499 messages")
    expect(check.get_by_role("link", name="10 to 15 s")).to_be_visible()

    page.keyboard.down("Shift")
    drag(page, 0.5, 0.6)
    page.keyboard.up("Shift")
    page.keyboard.type(MARKUP)
    page.keyboard.press("Enter")
    expect(check).to_contain_text("bad driving")
    (mark,) = simlog.open_run(run.folder).manifest.marks
    assert (mark.start_ns, mark.end_ns) == pytest.approx((30e9, 36e9), rel=0.01)
    assert mark.reason == MARKUP
    expect(page.locator(".item")).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)
    page.get_by_label("Remove the mark").click()
    expect(check).not_to_contain_text("bad driving")

    check.get_by_role("link", name=re.compile(r"^(39\.\d+ to )?40")).click()
    assert float(url_parameters(page, "at")["at"]) == pytest.approx(40, abs=0.1)


def test_custom_and_extra_channels_are_plotted_with_their_units(api, visit, logs):
    t = ticks(10)
    for name, unit in {"torque": "N*cm", "force": "kN"}.items():
        stream = drive(0) | {"tq": 250 + 100 * np.sin(t), "load_fl": 4000 + t}
        custom = {"constructor": {"from": "tq", "unit": unit}, "distance": "tq"}
        store(logs, {"s": stream}, name, mapping={"custom": custom})
    page = visit(api, "runs?run=torque&ch=constructor&ch=load_fl&ch=distance&at=0")
    for name, unit, value in (("constructor", "N·m", "2.5"), ("load_fl", "N", "4,000")):
        expect(page.locator(f'.strip[data-name="{name}"]')).to_contain_text(unit)
        expect(readout(page, name)).to_have_text(value)
    expect(readout(page, "distance")).to_have_text("250")
    until(lambda: coloured_pixels(page.locator(".strip canvas").first) > 300)
    page = visit(api, "runs?run=torque&run=force&ch=constructor")
    expect(page.locator('.strip[data-name="constructor"]')).to_contain_text("units differ")
