"""How good the estimates are, and what `evaluate` says of them."""

import json
from dataclasses import replace

import numpy as np
import pytest

import simlog
from simlog.trainers.scoring.metrics import peaks
from simlog.trainers.stability import observer
from simlog.trainers.stability.drives import read_drives
from simlog.trainers.stability.family import load_predictor
from support import stability
from support.manual import follow
from support.runs import sim, store


def rmse(model, dataset, split="test", output="sideslip"):
    return simlog.evaluate(model, dataset, split, plots=False).metrics[output]["rmse_deg"]


def test_the_estimator_beats_the_paper_and_the_filter_on_noisy_runs(data, models):
    names = "estimator", "paper-mlp", "ekf"
    for output in ("sideslip", "roll"):
        estimator, paper, ekf = (rmse(models(name), data.noisy, "test", output) for name in names)
        assert estimator < paper / 2 and estimator < ekf < 0.2


def test_evaluate_gives_figures_conditions_plots_and_the_worst_moment(cli, data, models, tmp_path):
    model = models("estimator")
    result = json.loads(cli("evaluate", model.folder, data.noisy.folder, "--json").stdout)
    predictor = load_predictor(model)
    drives = read_drives(data.noisy, "test", predictor.inputs, predictor.outputs)
    errors = np.degrees(predictor.estimate(drives).values - drives.y)[:, 1]
    assert result["sideslip"]["rmse_deg"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert result["sideslip"]["max_deg"] == pytest.approx(np.abs(errors).max())
    assert 0.85 < result["sideslip"]["coverage"] < 1
    assert "sensor noise" not in str(result["notes"])
    assert set(result["conditions"]["mu"]) == {"0.4", "0.9"}
    worst = next(entry for entry in result["worst"] if entry["output"] == "sideslip")
    row = drives.rows.row(int(np.abs(errors).argmax()), named=True)
    assert (worst["run_id"], worst["t_ns"]) == (row["run_id"], row["t_ns"])
    folder = next(path for path, saved in model.evaluations().items() if saved.plots)
    assert [(folder / name).exists() for name in result["plots"]] == [True] * 3
    printed = cli(
        "evaluate", model.folder, data.noisy.folder, "--split", "validation", "--no-plots"
    )
    assert "outside the training range: ax" in printed.stdout


def test_the_bands_hold_in_slides_deeper_than_any_in_train_and_stay_of_use(data, models):
    metrics = simlog.evaluate(models("estimator"), data.noisy, "validation", plots=False).metrics
    assert metrics["sideslip"]["coverage"] > 0.93
    assert metrics["sideslip"]["band_deg"] < 1 and metrics["roll"]["band_deg"] < 1


def test_peaks_are_the_extremes_among_their_neighbours():
    t = np.arange(1200) / 20
    found = peaks(np.sin(t * np.pi / 10), t > 0, 100)
    assert t[found].tolist() == [5, 15, 25, 35, 45, 55]
    assert not peaks(np.where(t < 9, np.nan, t), t > 0, 100).any()
    assert not peaks(np.zeros(500), t[:500] > 0, 100).any()


@pytest.mark.parametrize("name", ["estimator", "ekf"])
def test_estimates_are_causal_and_nearly_mirror(data, models, name):
    predictor = load_predictor(models(name))
    drives = read_drives(data.noisy, "validation", predictor.inputs, predictor.outputs)
    whole = predictor.estimate(drives).values
    assert np.array_equal(
        predictor.estimate(drives.where(np.arange(len(drives)) < 777)).values, whole[:777]
    )
    mirrored = replace(drives, x=drives.x * [1, -1, -1, -1, -1, 1])
    assert np.degrees(np.abs(predictor.estimate(mirrored).values + whole)).mean() < 0.05


def errors_in_a_missed_slide(t, v, **options):
    """In degrees, where the ensemble is sure of no sideslip in a bend from 5 s on."""
    rate = 0.4 * np.clip(t - 5, 0, 1)
    x = np.column_stack([-rate * v, np.gradient(v, t) + rate * 15, 0 * t, rate, 0 * t, 15 + 0 * t])
    confident = np.tile([0, 3e-4, 1e-4], (len(t), 1, 1))
    defaults = observer.NOMINAL_NOISES, observer.CONSERVATIVE_NOISES
    noises = np.array([tuple(default.values()) for default in defaults], observer.NOISE_RECORD)
    motion = np.array([1.0, 0, 1, 0, 0, 0, 0])
    fusion = observer.Fusion(0, motion, noises, np.ones(1), observer.NO_BAND_GUARDS, **options)
    state = np.zeros(observer.FILTER_SIZE)
    values, _ = observer.fuse(x, t == 0, np.arange(6), 0.05, confident, fusion, state)
    return np.degrees(np.abs(values[:, 0] - np.arctan2(v, 15)))


def test_kinematics_carry_a_slide_that_the_ensemble_misses():
    t = np.arange(300) / 20
    errors = errors_in_a_missed_slide(t, -3 * np.clip((t - 6) / 2, 0, 1))
    assert errors[t > 8].max() < 1  # Of 11 degrees.


def test_the_ensemble_is_not_trusted_again_as_soon_as_that_slide_eases():
    t = np.arange(200) / 20
    v = np.interp(t, [6, 7, 8, 8.5], [0, -3, -3, -0.2])
    wary, trusting = (errors_in_a_missed_slide(t, v, ensemble_tolerance=k) for k in (4.0, np.inf))
    assert wary[t > 8.5].mean() < trusting[t > 8.5].mean() / 2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"gravity": None}, "free of gravity"),
        ({"rate": 10}, "--rate 20"),
        (
            {"channels": ["ay", "yaw_rate", "vx", "roll", "pitch"]},
            "(?s)no ax, roll_rate, steering_wheel_angle.*--inputs ay,yaw_rate,vx",
        ),
    ],
)
def test_input_that_means_something_else_is_refused_by_name(data, models, changes, cause):
    other = data.build("other", "lateral-stability-noisy", **changes | {"noise": {}})
    with pytest.raises(simlog.SimlogError, match=cause):
        simlog.evaluate(models("paper-mlp"), other)


@pytest.mark.parametrize("output", ["roll", "sideslip"])
def test_a_dataset_trains_for_what_it_has(logs, tmp_path, output):
    t = np.arange(3000) / 20
    ay = 3 * np.sin(t) + np.sin(0.37 * t)
    truth = np.where((t > 20) & (t < 25), np.nan, ay / 200)
    store(
        logs, {"s": sim(t, ay=ay, yaw_rate=ay / 20, speed=20 + 0.01 * np.sin(t), **{output: truth})}
    )
    recipe = {"split": stability.BY_TIME, "missing": "keep"}
    dataset = simlog.build_dataset(recipe, out=tmp_path / "data", logs=logs)
    model = simlog.train(dataset, out=tmp_path / "m", settings={"epochs": 3}, device="cpu")
    assert (model.manifest.inputs.channels, model.manifest.outputs) == (
        ["ay", "yaw_rate", "speed"],
        [output],
    )
    assert simlog.evaluate(model, dataset).metrics[output]["rmse_deg"] < 0.05
    simlog.export_onnx(model, tmp_path / "m.onnx")
    with pytest.raises(simlog.SimlogError, match="ekf needs it"):
        simlog.train(dataset, "ekf", out=tmp_path / "ekf")


def test_the_real_ferrari_is_estimated_within_a_quarter_degree(samples, tmp_path):
    dataset = stability.ferrari(samples / "cars/revs_ferrari_250lm.csv", tmp_path)
    assert rmse(simlog.train(dataset, out=tmp_path / "m", device="cpu"), dataset) <= 0.25


def test_a_simulated_model_is_fine_tuned_on_a_short_real_log(samples, models, tmp_path):
    split = {"by": "time", "train": 15, "test": 85}
    dataset = stability.ferrari(
        samples / "cars/revs_ferrari_250lm.csv", tmp_path, rate=25, split=split
    )
    parent, notes = models("estimator"), []
    tuned = simlog.train(
        dataset, out=tmp_path / "m", start_from=parent, device="cpu", notify=notes.append
    )
    assert "converting rate_hz: 20.0 -> 25.0" in notes
    assert len(tuned.manifest.seen) == len(parent.manifest.seen) + 1
    rms_angle = np.degrees(np.sqrt((dataset.read("test")["sideslip"] ** 2).mean()))
    assert rmse(tuned, dataset) < rms_angle / 2
    paper = simlog.train(dataset, out=tmp_path / "p", start_from=models("paper-mlp"))
    assert rmse(paper, dataset) < rms_angle


def test_the_comparison_puts_the_three_models_side_by_side(data, tmp_path):
    small = {
        "--out study": f"--out s --no-simulated --quick --workers 0 --dataset '{data.noisy.folder}'"
    }
    printed = follow("studies.md", tmp_path, sections=["The estimators compared"], swap=small)
    assert "the estimator's RMS sideslip" in printed
    report = (tmp_path / "s/comparison.md").read_text("utf-8")
    assert report.count("| `ekf` |") == 5 and (tmp_path / "s/estimator-traces.png").exists()

    # A second dataset leaves the picture to the first, whose models it shows.
    picture = (tmp_path / "s/estimator-traces.png").read_bytes()
    options = {"simulated": False, "quick": True, "workers": 0, "force": True}
    simlog.study_estimators(tmp_path / "s", datasets=[data.noisy, data.clean], **options)
    assert (tmp_path / "s/estimator-traces.png").read_bytes() == picture
