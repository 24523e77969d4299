"""The Grids view's peaks and a fitted car's replay, in real Chromium."""

import re

import pytest
from playwright.sync_api import expect

import simlog
from support.pages import (
    read_numbers,
    readout,
    url_parameters,
)
from support.sweeps import until


def test_a_grid_shows_status_and_peaks_and_opens_a_run(project, serve, visit):
    page = visit(serve(project / "logs"), "grids")
    expect(page.locator(".tile.is-done")).to_have_count(12)
    page.get_by_label("Grid", exact=True).select_option("turns.toml")
    expect(page.locator(".tile.is-waiting")).to_have_count(4)
    page.get_by_label("Colour").select_option("peak:ay")
    tile = page.get_by_label(re.compile("peak ay(?=.*mu=0.9)(?=.*kph=70)(?=.*steer_deg=80)"))
    shown = float(tile.inner_text())
    page.keyboard.press("Escape")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".status")).to_contain_text("speed_kph=30")
    tile.click()
    expect(page.locator("aside.right")).to_contain_text("speed_kph 70")
    run = simlog.open_run(url_parameters(page, "run")["run"], project / "logs")
    assert shown == pytest.approx(run.channels(["ay"])["ay"].abs().max(), rel=0.005)
    page.go_back()
    expect(tile).to_be_visible()

    (analysis,) = simlog.analyze([run])
    page.get_by_label("Colour").select_option(label="Highest ay over 1 s")
    tile = page.get_by_label(re.compile("Highest(?=.*mu=0.9)(?=.*kph=70)(?=.*steer_deg=80)"))
    expect(tile).to_have_text(f"{analysis.figures['max_ay_g'].value:.3g}")
    page.get_by_label("Colour").select_option(label="Best lap")
    expect(page.get_by_label("Legend")).to_contain_text("12 without it")
    expect(page.get_by_label(re.compile("Best lap: no lap was found"))).to_have_count(12)


def test_a_cars_replay_is_drawn_over_its_log(project, serve, visit):
    where = {"mu": 0.5, "speed_kph": 70, "steer_deg": 80}
    (run,) = simlog.open_runs(logs=project / "logs", where=where)
    title = f"mu = 0.50 +- 0.02 in {run.name}"
    simlog.save_car(simlog.load_car("compact"), project / "car.toml", title)
    rows = run.channels(["ay"])
    peak_ns = rows["t_ns"][rows["ay"].arg_max()]
    page = visit(serve(project / "logs"), f"runs?run={run.id}&t_ns={peak_ns}")
    page.get_by_label("Compare with").select_option("car.toml")
    expect(page.locator(".comparison")).to_contain_text(re.compile("as fitted.*RMS error"))
    expect(readout(page, "ay")).to_have_count(2)
    logged, simulated = read_numbers(page, "yaw_rate")
    assert abs(logged) > 10 and simulated == pytest.approx(logged, rel=0.05)
    logged, simulated = read_numbers(page, "ay")
    assert logged > 0.4 * 9.81 and simulated == pytest.approx(logged, rel=0.03)
    page.get_by_label("Friction").click(click_count=3)
    page.keyboard.type("0.25\n")
    expect(page.locator(".comparison")).not_to_contain_text("as fitted")
    until(lambda: len(shown := read_numbers(page, "ay")) == 2 and abs(shown[1]) < 0.3 * 9.81)
