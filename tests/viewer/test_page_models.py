"""The Models view in real Chromium."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

import simlog
from support.pages import (
    DIGIT,
    assert_fits,
    coloured_pixels,
    count_pixels,
    drag,
    read_numbers,
    readout,
    slow_click,
    strip,
    url_parameters,
)
from support.sweeps import started, until

CHANNELS = ["ax", "ay", "roll_rate", "yaw_rate", "steering_wheel_angle", "vx", "roll", "sideslip"]
STUCK = """
import pathlib, torch, simlog

pathlib.Path(__file__).with_suffix(".ran").touch()

@simlog.register_model("stuck")
class Stuck(torch.nn.Linear):
    def __init__(self, outputs):
        super().__init__(1, outputs)

    def forward(self, windows):
        return super().forward(0 * windows[:, -1])
"""


def test_a_live_training_keeps_the_users_place_until_it_is_killed(project, serve, visit):
    api = serve(project / "logs")
    page = visit(api, "training?model=endless", statuses=[404, 422])
    page.set_viewport_size({"width": 1400, "height": 450})
    options = ["--model", "paper-mlp", "--set", "epochs=100000", "--out", "endless"]
    with started(project, "simlog", "train", "dataset", *options):
        card, plot = page.locator(".model"), page.locator(".curves .over").first
        expect(card).to_contain_text(re.compile(r"epoch \d\d+ of"))
        epoch = card.get_by_text(re.compile(r"epoch \d+ of"))

        def next_update():
            expect(epoch).not_to_have_text(epoch.inner_text())

        drag(page, 0.1, 0.6, plot)
        axis = page.locator(".curves .axis").first
        zoomed = axis.text_content()
        for click in range(1, 6):
            slow_click(page, card.locator("summary"), lambda: page.wait_for_timeout(500))
            expect(card.locator("details[open]")).to_have_count(click % 2)
        scrolled = page.locator(".page").evaluate("page => page.scrollTop = 60")
        next_update()
        expect(card.locator("summary")).to_be_focused()
        assert page.locator(".page").evaluate("page => page.scrollTop") == scrolled
        assert axis.text_content() == zoomed
        expect(card.locator(".badge")).to_have_text("training")
    expect(card.locator(".badge")).to_have_text("interrupted")
    expect(card).to_contain_text("resumes it")
    assert simlog.open_model(project / "endless").status() == "interrupted"
    shutil.rmtree(project / "endless")
    expect(page.get_by_role("button", name="Open another")).to_be_visible()


def test_models_compare_on_the_same_rows_and_show_anew_if_retrained(project, serve, visit, request):
    (folder := project / "compared").mkdir()
    request.addfinalizer(lambda: shutil.rmtree(folder))

    def build(**split):
        recipe = {"channels": CHANNELS, "split": split}
        return simlog.build_dataset(recipe, out=folder / "rows", logs=project / "logs", force=True)

    def train(name, model, **options):
        trained = simlog.train(dataset, model, out=folder / name, force=True, **options)
        return simlog.evaluate(trained, dataset, plots=name == "a")

    dataset, own = build(train=0.6, test=0.4), {"inputs": ["ax"], "targets": ["roll"]}
    regressor = train("a", "regressor", **own, settings={"epochs": 2})
    paper = train("b", "paper-mlp", settings={"epochs": 2})
    view = "training?model=compared/a&model=compared/b"
    page = visit(serve(project / "logs"), view, statuses=[404])
    expect(page.locator(".ranking b").first).to_have_text(DIGIT)
    expect(page.locator(".ranking")).to_contain_text(f"{paper.metrics['roll']['rmse_deg']:.3g}")
    expect(page.locator(".curves")).not_to_contain_text("loss")
    shared, kept_back = page.get_by_label("roll RMS error").all()
    expect(shared).to_contain_text(re.compile("deg, on test.*/b.*/a, when finished"))
    errors = [f"{one.metrics['roll']['rmse_deg']:.3g}" for one in (paper, regressor)]
    expect(shared.locator("output")).to_have_text(errors)
    last = simlog.open_model(folder / "a").curves()[-1].metrics["kept_back_roll_rmse"]
    expect(kept_back.locator("output")).to_have_text(f"{np.degrees(last):.3g}")

    card = page.locator('.model[data-name="compared/a"]')
    before = card.locator("img").first.get_attribute("src")
    train("a", "regressor", **own, settings={"epochs": 1})
    expect(card.locator("img").first).not_to_have_attribute("src", before)
    dataset = build(train=0.7, test=0.3)
    simlog.evaluate(folder / "b", dataset, plots=False)
    headings = page.locator('.model[data-name="compared/b"] .evaluation h2 small:has-text("build")')
    expect(headings).to_have_text([re.compile(r"build \w{6} $"), re.compile("an earlier build")])
    expect(page.locator(".ranking")).to_contain_text("an earlier build")
    assert_fits(page)

    card.locator(".worst a").first.click()
    expect(page.locator(".comparison")).to_contain_text("predicted, with its band")
    address = url_parameters(page, "at", "run")
    rows = simlog.predict(folder / "a", address["run"], logs=project / "logs")
    row = rows.row((rows["t_ns"] / 1e9 - float(address["at"])).abs().arg_min(), named=True)
    _, predicted, band = read_numbers(page, "roll")
    assert predicted == pytest.approx(np.degrees(row["roll"]), rel=1e-3)
    assert band == pytest.approx(np.degrees(row["roll_band"]), rel=0.06)
    canvas = strip(page, "roll").locator("canvas")
    until(lambda: count_pixels(canvas, "a > 50 && a < 62 && r > 200 && b < 50") > 1000)
    page.close()


def test_training_updates_live_and_leads_to_the_worst_error(project, serve, visit):
    page = visit(serve(project / "logs"), "training")
    expect(page.locator(".empty")).to_be_visible()
    card = page.locator('.model[data-name="gradual"]')

    def watch(stage, done, total):
        if done in (1, 2):
            expect(card).to_contain_text(f"epoch {done} of 3")
            expect(card.locator(".badge")).to_have_text("training")
            expect(card.locator(".classes .chip")).to_have_count(done)

    dataset, settings = (
        project / "dataset",
        {"epochs": 3, "curriculum": "random", "classes": "speed_kph"},
    )
    model = simlog.train(
        dataset, "paper-mlp", out=project / "gradual", settings=settings, progress=watch
    )
    simlog.train(dataset, "paper-mlp", out=project / "plain", settings={"epochs": 2})
    errors = simlog.evaluate(model, dataset, plots=False).worst
    worst = max(errors, key=lambda error: abs(error.predicted - error.truth))
    page.get_by_label("Compare plain").click()
    expect(card).to_have_count(0)  # It had opened by itself, and the new model had not joined it.
    page.get_by_label("Compare gradual").click()
    expect(page.locator(".chart").first).to_contain_text(re.compile("plain.*gradual"))
    expect(card).to_contain_text("Sampled predictions")
    until(lambda: coloured_pixels(card.locator("canvas").first) > 50)

    expect(card.locator(".worst")).to_be_visible()
    page.keyboard.press("w")
    address = url_parameters(page, "at")
    assert (address["run"], float(address["at"])) == (worst.run_id, pytest.approx(worst.t_ns / 1e9))
    expect(readout(page, worst.output)).to_have_count(2)
    shown, _ = read_numbers(page, worst.output)
    assert shown == pytest.approx(np.degrees(worst.truth), rel=0.1, abs=0.05)


def test_a_plugins_model_shows_beside_its_baselines_and_its_code_is_not_run(project, serve, visit):
    plugin = project / "stuck.py"
    plugin.write_text(STUCK)
    script = """if True:
        import simlog
        simlog.load_plugin("stuck.py")
        options = {"inputs": ["ay"], "targets": ["roll"], "settings": {"epochs": 1, "members": 1}}
        simlog.evaluate(simlog.train("dataset", "stuck", out="own", **options), "dataset")"""
    subprocess.run([sys.executable, "-c", script], cwd=project, check=True)
    plugin.with_suffix(".ran").unlink()
    page = visit(serve(project / "logs"), "training?model=own")
    card = page.locator('.model[data-name="own"]')
    expect(card).to_contain_text("your class Stuck, from stuck.py")
    expect(card.locator(".baselines .badge")).to_have_text("loses to linear")
    (saved,) = simlog.open_model(project / "own").evaluations().values()
    shown = card.locator(".baselines td.number").all_inner_texts()
    wanted = [
        figures["rmse_deg"]
        for figures in (saved.metrics["roll"], *saved.baselines["roll"].values())
    ]
    assert list(map(float, shown)) == pytest.approx(wanted, rel=0.01)
    assert not plugin.with_suffix(".ran").exists()
    page.close()
    shutil.rmtree(project / "own")
