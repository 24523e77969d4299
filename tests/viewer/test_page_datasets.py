"""The Datasets view in real Chromium."""

import shutil

import numpy as np
from playwright.sync_api import expect

import simlog
from support.pages import (
    assert_fits,
)
from support.runs import sim, store, ticks
from support.sweeps import until


def test_a_dataset_shows_its_splits_histograms_and_what_was_left_out(
    project, circuit, serve, visit
):
    api = serve(project / "logs", [circuit / "frames"])
    page = visit(api, "datasets?dataset=dataset")
    splits = simlog.open_dataset(project / "dataset").manifest.splits
    expect(page.locator(".card").first).to_contain_text(f"{splits['train'].rows:,}")
    expect(page.get_by_label("Histogram of sideslip").locator("rect")).not_to_have_count(0)
    expect(page.get_by_label("Coverage of train")).to_be_visible()
    expect(page.get_by_title("no-roll")).to_be_visible()
    page.get_by_label("Search what was left out").click()
    page.keyboard.type("sideslip j")
    expect(page.get_by_label("Left out", exact=True)).to_contain_text("Nothing that was left out")
    page.keyboard.press("Backspace")
    expect(page.get_by_title("no-roll")).to_be_visible()
    page.keyboard.press("Escape")
    assert_fits(page)
    counts = api("spread", name="dataset")["channels"]["ay"]["counts"]
    assert {s: sum(bins) for s, bins in counts.items()} == {s: i.rows for s, i in splits.items()}
    page.keyboard.press("k")
    sheet = page.get_by_alt_text("Contact sheet")
    until(lambda: sheet.evaluate("image => image.naturalWidth") > 1000)


def test_a_dataset_stays_open_and_true_as_it_is_damaged_rebuilt_and_deleted(api, visit, logs):
    def build(name):
        recipe = {"tags": {"mu": {"channel": "mu"}}, "select": {"exclude": {"mu": 1}}}
        return simlog.build_dataset(recipe, out=logs.with_name(name), logs=logs, force=True).folder

    t = np.tile(ticks(5), 3)
    store(logs, {"s": sim(t, vx=20 + t, mu=np.repeat([0.5, 1, 1], len(t) // 3))})
    folder = build("b")
    page = visit(api, "datasets", statuses=[404, 422])
    expect(page.get_by_label("Left out", exact=True)).to_contain_text(
        "0 runs, and 2 episodes of 1 run"
    )
    build("a")
    expect(page.get_by_label("Dataset").locator("option")).to_have_text(["a", "b"])
    expect(page.get_by_label("Dataset")).to_have_value("b")
    next((folder / "train").glob("*.parquet")).write_bytes(b"cut")
    expect(page.get_by_role("alert")).to_contain_text("part-00000.parquet")
    expect(page.get_by_label("Histogram of vx")).to_have_count(0)
    build("b")
    expect(page.get_by_label("Histogram of vx")).to_be_visible()
    shutil.rmtree(folder)
    expect(page.get_by_role("alert")).to_contain_text("not among the datasets")
    page.get_by_role("button", name="Open another").click()
    expect(page.get_by_label("Dataset")).to_have_value("a")
