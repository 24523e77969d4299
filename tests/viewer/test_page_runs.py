"""The Runs view in real Chromium: it loses and invents nothing, and keeps the user's place."""

import re
import shutil

import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import expect

import simlog
from support import circuits
from support.pages import (
    DIGIT,
    NO_ROWS_YET,
    assert_fits,
    count_pixels,
    drag,
    point_at,
    read_numbers,
    readout,
    slow_click,
    strip,
    url_parameters,
)
from support.runs import drive, ns, sim, store, ticks
from support.sweeps import until

RED = "a > 0 && r > 150 && g < 120"


def marks_of(run):
    marks = simlog.open_run(run.folder).manifest.marks
    return sorted((mark.start_ns / 1e9, mark.end_ns / 1e9, mark.reason) for mark in marks)


def test_a_mark_is_typed_and_a_double_click_removes_one_with_undo(api, visit, logs):
    run = store(logs, {"s": drive(0)})
    for second in (6, 8):
        run.mark(second, second + 1, reason="spin")
    page = visit(api)
    expect(page.get_by_label("Remove the mark")).to_have_count(2)
    page.keyboard.press("m")
    page.keyboard.type("jumped 2 kerbs [t]")
    for name, text in (("From", "1.5"), ("To", "2.25")):
        page.get_by_label(name, exact=True).click(click_count=3)
        page.keyboard.type(text)
    page.get_by_role("button", name="Mark", exact=True).dblclick()
    expect(page.get_by_label("Remove the mark")).to_have_count(3)
    everything = [(1.5, 2.25, "jumped 2 kerbs [t]"), (6, 7, "spin"), (8, 9, "spin")]
    assert marks_of(run) == everything

    page.get_by_label("Remove the mark").first.dblclick(delay=400)
    expect(page.get_by_role("button", name="Undo")).to_have_count(1)
    assert marks_of(run) == everything[1:]
    page.get_by_role("button", name="Undo").dblclick(delay=400)
    expect(page.get_by_label("Remove the mark")).to_have_count(3)
    assert marks_of(run) == everything


def test_the_mark_dialog_names_its_run_and_closes_when_that_is_left(api, visit, logs):
    first, second = (store(logs, {"s": drive(0)}, name, name=f"run {name}") for name in "ab")
    page = visit(api, "runs?run=a")
    page.get_by_role("link", name="run b").click()
    expect(page.get_by_label("Legend")).to_have_text("run b")
    expect(page.locator(".axis span").first).to_be_visible()
    page.keyboard.press("m")
    expect(page.get_by_role("dialog")).to_contain_text("Mark bad driving in run b")
    page.go_back()
    expect(page.get_by_role("dialog")).to_have_count(0)
    page.keyboard.press("Enter")
    expect(page.get_by_label("Legend")).to_have_text("run a")
    assert marks_of(first) == marks_of(second) == []


@pytest.mark.parametrize(("by", "at"), [("distance", 150), ("time", 15)])
def test_a_run_has_no_value_beyond_its_end(api, visit, logs, by, at):
    for name, seconds in {"short": 10, "long": 20}.items():
        store(logs, {"s": sim(ticks(seconds), speed=10, gear=3)}, name, tags={"laps": seconds})
    page = visit(api, f"runs?run=short&run=long&by={by}&ch=speed&ch=gear")
    expect(page.get_by_label("Legend")).to_have_text(re.compile("test.*laps 10.*test.*laps 20"))
    expect(page.locator(".axis span").last).to_contain_text("20")
    point_at(page, 0.75)
    expect(readout(page, "speed")).to_have_text(["\N{EN DASH}", "36"])
    expect(readout(page, "gear")).to_have_text(["\N{EN DASH}", "3"])
    shown = float(page.get_by_label("Cursor").inner_text().split()[0])
    assert shown == pytest.approx(at, rel=0.01)


def test_a_wrong_sign_shows_and_its_fix_is_previewed_waived_and_applied(api, visit, logs):
    stream = drive(0, seconds=60)
    run = store(logs, {"s": stream | {"ay": -stream["ay"]}})
    true = stream["ay"][1000]
    page = visit(api, "runs?ch=vx&at=10")
    page.get_by_role("link", name="Plot ay").click()
    expect(strip(page, "ay").locator(".badge.error")).to_have_text("sign")
    until(lambda: count_pixels(strip(page, "ay").locator("canvas"), RED) > 50_000)
    assert count_pixels(strip(page, "vx").locator("canvas"), RED) == 0

    note = page.locator('.note[data-key="ay:sign"]')
    note.get_by_role("button", name="Waive").dblclick(delay=400)
    expect(strip(page, "ay").locator(".badge")).to_have_text("sign, waived")
    assert list(simlog.open_run(run.folder).manifest.waived) == ["ay:sign"]
    note.get_by_role("button", name="Undo the waiver").click()
    note.get_by_role("button", name="Show the fix").click()
    expect(readout(page, "ay")).to_have_count(2)
    assert read_numbers(page, "ay") == pytest.approx([-true, true], rel=1e-3)
    assert any(finding.fails for finding in simlog.check_runs([run.folder], logs))
    assert_fits(page)

    page.get_by_role("button", name="Apply").dblclick()
    expect(page.locator(".notice")).to_have_text("Fixed ay:sign.")
    expect(note).to_have_count(0)
    expect(readout(page, "ay")).to_have_text([f"{true:.4g}"])
    assert not any(finding.fails for finding in simlog.check_runs([run.folder], logs))


def test_laps_are_overlaid_with_the_time_lost(api, visit, logs):
    # The third lap loses 4 s in its first half, and gains 1 s back.
    knots = [(0, 0.8), (10, 1), (60, 2), (89, 2.5), (113, 3), (123, 3.2)]
    run = circuits.imported(logs, circuits.lapping(knots), without=["speed"])
    page = visit(api)
    expect(page.locator(".axis span").first).to_be_visible()
    page.keyboard.press("l")
    expect(page.get_by_label("Legend")).to_have_text(re.compile("lap 2.*0:50.*lap 3.*0:53"))
    expect(page.get_by_label("Laps")).to_contain_text("+3.0")
    expect(page.locator(".axis span").last).to_contain_text(" m")
    point_at(page, 0.5)
    assert read_numbers(page, "time lost") == pytest.approx([0, 4], abs=0.1)
    page.mouse.move(0, 0)
    page.keyboard.press("End")
    until(lambda: read_numbers(page, "time lost") == pytest.approx([0, 3], abs=0.1))

    for lap in (1, 4):
        expect(page.get_by_label(f"Overlay lap {lap}")).to_be_disabled()
    page.get_by_label(re.compile("Remove lap 2")).click()
    expect(strip(page, "time lost")).to_have_count(0)
    page.keyboard.press("d")
    expect(page.locator(".axis span").last).to_have_text("50 s")
    page.keyboard.press("m")
    page.keyboard.press("Enter")
    ((start, end, _),) = until(lambda: marks_of(run))
    assert (start, end) == pytest.approx((60, 113), abs=0.15)


def test_a_long_list_of_laps_opens_at_the_best_and_an_out_lap_has_no_gap(api, visit, logs):
    knots = [(0, 0.5), (5, 0.501), *((15 + 30 * lap, lap) for lap in range(1, 16)), (494, 16)]
    circuits.imported(logs, circuits.lapping([*knots, (500, 16.2)]))
    page = visit(api)
    page.get_by_role("button", name="Laps").click()
    expect(page.get_by_label("Overlay lap 16")).to_be_checked()
    expect(page.get_by_label("Overlay lap 16")).to_be_in_viewport()
    expect(page.get_by_label("Overlay lap 1", exact=True)).to_be_disabled()
    out_lap = page.get_by_label("Laps").locator("tbody tr").first
    expect(out_lap).to_have_text(re.compile(r"out[\d:.]+$"))


def test_only_the_user_changes_which_runs_are_shown(api, visit, logs):
    for n in range(8):
        store(logs, {"s": sim(ticks(1), vx=n)}, f"r{n}", name=f"run {n}", tags={"speed_kph": n})
    page = visit(api, statuses=[404, 422])
    shown = page.get_by_label("Legend").locator("b")
    expect(shown).to_have_text(["run 7"])
    store(logs, {"s": sim(ticks(1), vx=1)}, "r8", name="run 8")
    expect(page.locator(".item")).to_have_count(9)
    expect(shown).to_have_text(["run 7"])
    for n in range(7):
        page.get_by_label(f"Overlay r{n}").click()
    expect(page.locator(".notice")).to_contain_text("At most 6 runs")
    expect(page.get_by_label("Overlay r6")).not_to_be_checked()
    expect(shown).to_have_text([f"run {n}" for n in range(6)])

    page.keyboard.press("/")
    page.keyboard.type("speed>=50")
    expect(page.locator(".why")).to_have_text('No run has a tag "speed". Did you mean "speed_kph"?')
    page.get_by_label(re.compile("Remove run 0")).dblclick()
    expect(shown).to_have_text([f"run {n}" for n in range(1, 6)])
    simlog.remove_runs(["r1"], logs=logs)
    expect(shown).to_have_count(4)
    page.get_by_role("button", name="Remove it").click()
    expect(page.get_by_role("alert")).to_have_count(0)

    page.goto(f"{api.viewer.url}#/runs?run=r8")
    expect(shown).to_have_text(["run 8"])
    shutil.rmtree(logs / "r8")
    page.get_by_role("button", name="Open another").click()
    expect(shown).to_have_text(["run 7"])


def test_new_runs_move_no_click_focus_or_scroll(api, visit, logs):
    def add(n):
        store(logs, {"s": sim(ticks(1), vx=n)}, f"r{n}", name=f"run {n}")

    for n in range(25):
        add(n)
    page = visit(api)
    slow_click(page, page.get_by_role("link", name="run 22"), lambda: add(25))
    expect(page.get_by_label("Legend")).to_have_text("run 22")
    expect(page.locator(".item")).to_have_count(26)
    box = page.get_by_label("Overlay r3", exact=True)
    box.focus()
    before = box.bounding_box()
    add(26)
    expect(page.locator(".item")).to_have_count(27)
    expect(box).to_be_focused()
    assert box.bounding_box()["y"] == pytest.approx(before["y"], abs=1)


def test_a_run_that_is_damaged_and_restored_shows_so_at_once(api, visit, logs):
    run = store(logs, {"s": drive(0)})
    page = visit(api, "runs?at=1", statuses=[422])
    expect(readout(page, "vx")).to_have_text(DIGIT)
    whole = (part := next(run.folder.rglob("*.parquet"))).read_bytes()
    part.write_bytes(whole[:100])
    expect(page.locator(".banner.error")).to_contain_text("000000.parquet")
    expect(page.locator(".item .badge")).to_have_text("damaged")
    expect(page.locator(".strip")).to_have_count(0)
    part.write_bytes(whole)
    expect(readout(page, "vx")).to_have_text(DIGIT)


def test_the_view_stays_when_a_followed_recording_ends(api, visit, logs):
    with simlog.Recorder(logs) as recorder:
        page = visit(api, statuses=[NO_ROWS_YET])
        for start in (0, 50):
            t = start + ticks(49.9, 10)
            recorder.write("s", pa.table({"t_ns": ns(t), "speed": t / 3.6}))
            expect(readout(page, "speed")).to_have_text(f"{t[-1]:g}")
        expect(page.locator(".toolbar .badge")).to_have_text("recording")
        recorder.write("s", pa.table({"t_ns": ns([100]), "speed": [100 / 3.6]}))
    expect(page.locator(".toolbar .badge")).to_have_count(0)
    expect(readout(page, "speed")).to_have_text("100")
    expect(page.locator(".axis span").first).to_have_text("70 s")
    page.locator(".over").first.dblclick()
    expect(page.locator(".axis span").first).to_have_text("0 s")


def test_axes_stay_whole_and_in_view_and_a_spike_sets_no_scale(api, visit, logs):
    t = ticks(10)
    names = [f"f{n}" for n in range(10)]
    spiked = {"ax": np.where(t == 5, 900, 5 * np.cos(t)), "ay": 5 * np.sin(t)}
    store(logs, {"s": sim(t, **spiked, **dict.fromkeys(names, 5_300_000 + t / 100))})
    page = visit(api, "runs?" + "&".join(f"ch=s:{name}" for name in names))
    expect(page.locator("aside.right")).to_contain_text("beyond the 0.75 g ring, up to 91.8 g")
    expect(page.locator(".axis span").first).to_be_in_viewport(ratio=1)
    expect(strip(page, "s:f9")).not_to_be_in_viewport()
    canvas = strip(page, "s:f0").locator("canvas")
    # A label like 5,300,000.05 has room: no ink touches the left edge.
    assert page.locator(".over").first.bounding_box()["x"] - canvas.bounding_box()["x"] > 70
    assert count_pixels(canvas, "a > 0 && (n / 4) % width < 2") == 0
    drag(page, 0.2, 0.4)
    assert float(url_parameters(page, "end")["end"]) == pytest.approx(4, abs=0.05)
    assert_fits(page)
    expect(page.locator(".axis span").first).to_be_in_viewport(ratio=1)


def test_a_legend_names_first_the_tag_that_fewest_runs_share(api, visit, logs):
    common = {"car": "suv", "light": "dusk", "outcome": "ok"}
    for name, tags in (("a", common | {"tyre": "wet"}), ("b", common | {"tyre": "dry"}), ("c", {})):
        store(logs, {"s": sim(ticks(1), vx=1)}, name, name=f"day {name}", tags=tags)
    page = visit(api, "runs?run=a&run=b&run=c")
    expect(page.locator(".trace .muted")).to_contain_text(["tyre wet", "tyre dry"])
