"""`sim-to-real`, on a simulated car that it knows three numbers of."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import simlog
from simlog.trainers.stability.family import load_predictor
from support import other_cars, unknown_cars
from support.manual import follow
from support.stability import opened

SMALL_GRID = """
[vary]
car = "car.toml"
maneuver = "race-track"
driver = ["careful", "sliding"]
mu = [0.6, 1.0]
speed_kph = 120
track = [1, 2]
"""


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """The manual's commands with few epochs."""
    folder, car = tmp_path_factory.mktemp("sim to réal"), unknown_cars.random_car("compact", 1)
    log, facts = unknown_cars.winding_road(car, 170, seed=1, share=0.7), unknown_cars.facts(car)
    other_cars.store_part(folder / "car-logs", log, 0, 0.7, labelled_s=0)
    other_cars.store_part(folder / "rest-logs", log, 0.7)
    rest = simlog.build_dataset(
        {"split": {"test": 1}}, out=folder / "rest", logs=folder / "rest-logs"
    )
    typed = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in facts.items())
    swap = {"--wheelbase 2.4 --mass 982 --front-weight 0.446": f"{typed} --epochs 3 --workers 0"}
    printed = follow("sim-to-real.md", folder, swap=swap)
    return SimpleNamespace(folder=folder, log=log, facts=facts, rest=rest, printed=printed)


def test_without_labels_the_error_is_a_small_part_of_the_sideslip(made):
    assert "with no labels" in made.printed and "warning" not in made.printed
    result = simlog.evaluate(made.folder / "my-car/model", made.rest, plots=False)
    found, zero = result.metrics["sideslip"], result.baselines["sideslip"]["zero"]["rmse"]
    assert found["rmse"] < zero / 3 and found["coverage"] > 0.9 and found["unfamiliar"] < 0.02
    driven = simlog.open_dataset(made.folder / "my-car/simulated")
    assert min(run.tags["mu"] for run in driven.manifest.runs) < 0.35
    assert driven.manifest.statistics["sideslip"].max > 0.2


def test_the_model_notices_another_car_also_in_onnx_and_its_band_still_covers(made, tmp_path):
    predictor = load_predictor(model := simlog.open_model(made.folder / "my-car/model"))
    log = unknown_cars.laps(unknown_cars.random_car("race", 2), 1, seed=2)
    rows = np.flatnonzero(log["vx"] > 2)[::5]
    x = np.column_stack([log[name][rows] for name in predictor.inputs])
    state = np.zeros(predictor.state_size)
    values, bands, unfamiliar = predictor.advance(x, np.arange(len(x)) == 0, state)
    assert unfamiliar.mean() > 0.7 and unfamiliar[:400].any() and not unfamiliar[0]
    assert np.mean(np.abs(values[:, 0] - log["sideslip"][rows]) < bands[:, 0]) > 0.9

    session = opened(simlog.export_onnx(model, tmp_path / "m.onnx", resampled=True))
    state = np.zeros(predictor.state_size)
    for index, row in enumerate(x[:400]):
        given = {"sensors": np.float32(row), "state": state}
        band, flag, state = session.run(["bands", "unfamiliar", "next_state"], given)
        assert flag[0] == unfamiliar[index] and band == pytest.approx(bands[index], rel=0.01)


def test_a_rerun_keeps_edits_and_uses_labels_of_some_runs(made, tmp_path):
    (out := tmp_path / "my-car").mkdir()
    for name in ("car.toml", "grid.toml", "recipe.toml", "sim-to-real.json"):
        shutil.copy(made.folder / "my-car" / name, out)
    shutil.copytree(made.folder / "my-car/model", out / "model")
    (out / "grid.toml").write_text(SMALL_GRID)
    (out / "car.toml").write_text(
        edited := (out / "car.toml").read_text("utf-8") + "# Mine.\n", "utf-8"
    )
    other_cars.store_part(logs := tmp_path / "logs", made.log, 0, 0.25)
    other_cars.store_part(logs, made.log, 0.25, 0.7, labelled_s=0)
    said, options = [], {"out": out, "logs": logs, "workers": 0, "settings": {"epochs": 1}}

    first = simlog.sim_to_real(**made.facts, **options, notify=said.append)
    assert (out / "car.toml").read_text("utf-8") == edited and sum(
        "keeping" in s for s in said
    ) == 2
    assert first.sweep.counts()["done"] == 8 and 40 < first.labelled_s < 43 < first.driving_s
    assert first.model.manifest.parent.endswith("unlabelled-model")
    assert json.dumps(first.summary())

    own = simlog.train(
        out / "real", start_from=out / "simulated-model", out=out / "model", force=True
    )
    with pytest.raises(simlog.SimlogError, match="--force"):
        simlog.sim_to_real(**made.facts, **options)
    assert simlog.open_model(out / "model").digest() == own.digest()


def test_a_folder_of_other_files_and_a_log_without_ay_are_refused(made, tmp_path):
    other_cars.store_part(
        logs := tmp_path / "logs", {n: v for n, v in made.log.items() if n != "ay"}, 0, 0.2
    )
    with pytest.raises(simlog.SimlogError, match="is not a folder of sim-to-real"):
        simlog.sim_to_real(**made.facts, out=tmp_path, logs=logs)
    with pytest.raises(simlog.SimlogError, match="sideslip estimator needs ay"):
        simlog.sim_to_real(**made.facts, out=tmp_path / "out", logs=logs)
    assert not (tmp_path / "out").exists()


def test_one_long_bend_gets_a_warning_that_it_does_not_show_the_sideslip(tmp_path):
    car, said = unknown_cars.random_car("compact", 1), []
    other_cars.store_part(logs := tmp_path / "logs", unknown_cars.ramp(car, 19), labelled_s=0)
    with pytest.raises(simlog.SimlogError, match="an estimator needs 20"):
        simlog.sim_to_real(
            **unknown_cars.facts(car), out=tmp_path / "out", logs=logs, notify=said.append
        )
    assert any("rear tyres' stiffness" in text and "corners both ways" in text for text in said)


def test_the_band_is_wider_if_the_driving_does_not_show_the_tyres(made, tmp_path):
    steps, found = made.folder / "my-car", {}
    for shown in (True, False):
        options = {"start_from": steps / "simulated-model", "settings": {"tyres_shown": shown}}
        model = simlog.train(steps / "real", out=tmp_path / str(shown), **options)
        found[shown] = simlog.evaluate(model, made.rest, plots=False).metrics["sideslip"]
    assert found[False]["rmse"] == found[True]["rmse"]
    assert found[False]["band"] > 2 * found[True]["band"]


def test_a_setting_that_an_earlier_release_lacked_is_no_change_at_its_default(made, tmp_path):
    shutil.copytree(made.folder / "my-car/simulated-model", out := tmp_path / "model")
    manifest = json.loads((out / "model.json").read_text())
    del manifest["settings"]["tyres_shown"]
    (out / "model.json").write_text(json.dumps(manifest))
    again = {"dataset": made.folder / "my-car/simulated", "out": out}
    assert simlog.train(**again, settings={"epochs": 3}).manifest.settings == manifest["settings"]
    with pytest.raises(simlog.SimlogError, match="another setting"):
        simlog.train(**again, settings={"epochs": 3, "tyres_shown": False})
