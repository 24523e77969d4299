"""Each view in real Chromium, on data that simlog made. Any console error fails a test."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

import simlog
from simlog.schemas.run import Losses, StreamInfo
from support.pages import (
    DIGIT,
    NO_ROWS_YET,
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
from support.runs import drive, sim, store, ticks
from support.sweeps import started, until

GRID = """
[vary]
maneuver = "j-turn"
mu = [0.5, 0.9]
speed_kph = [30, 50, 70]
steer_deg = [40, 80]
"""
CHANNELS = ["ax", "ay", "roll_rate", "yaw_rate", "steering_wheel_angle", "vx", "roll", "sideslip"]
MARKUP = '<img src="x" onerror="document.title=1">'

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


def test_driving_shows_live_and_a_pause_keeps_every_frame(circuit, serve, visit):
    pytest.importorskip("torch")
    simlog.train(circuit / "frames", out=circuit / "driver", settings={"epochs": 1, "width": 2})
    api = serve(circuit / "logs")
    page = visit(api, "driving", statuses=[NO_ROWS_YET])
    script = "import simlog; simlog.drive('driver', shadow=True, real_time=True, laps=9)"
    with subprocess.Popen([sys.executable, "-c", script], cwd=circuit) as driving:
        try:
            pictures = [page.get_by_label(n) for n in ("Camera", "Model's input", "Saliency")]
            for picture in pictures:
                expect(picture).to_have_attribute("data-row", re.compile(r"\d\d"))
            page.keyboard.press(" ")
            address = url_parameters(page, "at", "run")
            row = round(float(address["at"]) * 10)
            until(
                lambda: api("run", run=address["run"])["streams"]["predictions"]["rows"] > row + 12
            )
            for step in range(3):
                for picture in pictures:
                    expect(picture).to_have_attribute("data-row", str(row + step))
                page.keyboard.press("ArrowRight")
            expect(page.get_by_label("Frame", exact=True)).to_contain_text(f"frame {row + 3},")
            recorded = simlog.open_run(address["run"], circuit / "logs").stream("predictions")
            gauge = page.locator('.gauge[data-name="steering_wheel_angle"] output')
            for shown, kind in zip(gauge.all_inner_texts(), ("predicted", "true"), strict=True):
                angle = np.degrees(recorded[f"{kind}.steering_wheel_angle"][row + 3])
                assert float(shown) == pytest.approx(angle, rel=0.05)
            page.get_by_role("button", name="Follow").click()
            until(lambda: int(pictures[0].get_attribute("data-row")) > row + 10)
        finally:
            driving.kill()

    expect(page.locator(".toolbar .badge.shadow")).to_be_visible()
    expect(page.locator(".banner")).to_contain_text("Its recorder died")
    page.keyboard.press("Home")
    expect(pictures[2]).to_have_attribute("data-row", "0")
    held = []
    page.route("**/api/saliency?*", lambda route: held.append(route))
    page.keyboard.press("Shift+ArrowRight")
    saliency = page.locator('.camera[data-name="saliency"]')
    expect(saliency).to_contain_text("10 frames behind")
    expect(pictures[0]).to_have_attribute("data-row", "10")
    held.pop().continue_()
    expect(saliency).not_to_contain_text("behind")
    assert_fits(page)
    page.get_by_role("link", name="Open in Runs").click()
    expect(page.locator("aside.right").get_by_label("Camera")).to_be_visible()
    (circuit / "driver" / "weights.safetensors").write_bytes(b"another")
    assert "retrained" in api.error(404, "input", run=address["run"], row=0)


def test_a_live_or_killed_drive_lists_its_interventions(api, visit, logs):
    page = visit(api, "driving", statuses=[NO_ROWS_YET, 422])
    result = page.get_by_label("Result")

    class Swerving:
        view, rate_hz, steering, resets = "builtin-bonnet", 10, "steering_input", 0

        def act(self, frame, speed):
            return simlog.Controls(0.1, 0.6, 0)

        def reset(self):
            self.resets += 1
            if self.resets == 2:
                expect(result).to_contain_text(re.compile("so far.*interventions1.*off-track"))
                (live,) = logs.iterdir()
                shutil.copytree(live, logs / "killed", ignore=shutil.ignore_patterns(".*"))

    report = simlog.drive(Swerving(), logs=logs, max_interventions=1)
    expect(result).to_contain_text("interventions2")
    page.locator('.item[data-id="killed"] a').click()
    expect(result).to_contain_text(re.compile("cut off.*interventions1"))
    result.get_by_role("link").click()
    at = float(url_parameters(page, "at")["at"])
    assert at == pytest.approx(report.events[0]["time_s"], abs=0.02)  # Its last row before that.


def test_a_gymnasium_drive_shows_its_reward_and_each_return(api, visit, logs):
    class Straight:
        view, rate_hz, steering = "car-racing", 50, "steering_input"

        def act(self, frame, speed):
            return simlog.Controls(0, 0.5, 0)

        def reset(self):
            pass

    options = {"env": "CarRacing-v3", "make": {"max_episode_steps": 5}, "episodes": 2, "seed": 7}
    report = simlog.drive(Straight(), "gym", logs=logs, **options)
    page = visit(api, "driving", statuses=[422])
    expect(page.locator(".toolbar b")).to_have_text("CarRacing-v3")
    expect(page.locator(".strip b")).to_have_text(["steering_input", "throttle", "brake", "reward"])
    second = page.get_by_label("Result").locator(".note").last
    shown = re.fullmatch(r"episode 1 return (\S+), seed 8", second.inner_text())
    assert float(shown[1]) == pytest.approx(report.returns[1], rel=0.01)
    second.get_by_role("link").click()
    expect(page.get_by_label("Frame")).to_contain_text("frame 6")
    expect(readout(page, "throttle").first).to_have_text("model 0.5")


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
