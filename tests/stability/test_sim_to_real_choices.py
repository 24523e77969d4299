"""Which runs, channels and files `sim-to-real` takes, up to the moment at which it would drive."""

import shutil
from dataclasses import replace

import pytest

import simlog
from simlog.scenarios.identification.fitting import identification
from simlog.trainers.transfer import pipeline
from support.unknown_cars import facts, random_car, store_log, winding_road

CAR = random_car("compact", 1)


class ReadyToDriveError(Exception):
    pass


@pytest.fixture(scope="module")
def log():
    return winding_road(CAR, 50, 1, share=0.7)


def part(log, first, stop):
    return {name: values[first:stop] for name, values in log.items() if name != "ax"}


@pytest.fixture
def prepare(logs, tmp_path, monkeypatch):
    def stop(*_, **__):
        raise ReadyToDriveError

    def call(*runs, **changed):
        said = []
        with pytest.raises(ReadyToDriveError):
            options = facts(CAR) | changed | {"logs": logs, "notify": said.append}
            simlog.sim_to_real(runs, out=tmp_path / "out", **options)
        return "\n".join(said), simlog.open_dataset(tmp_path / "out/real")

    monkeypatch.setattr(pipeline, "run_sweep", stop)
    return call


def edit(path, old, new):
    text = path.read_text("utf-8")
    assert old in text
    path.write_text(text.replace(old, new), "utf-8")


def test_a_rejected_run_is_left_out_and_stale_edits_are_named(log, logs, tmp_path, prepare):
    store_log(logs, part(log, 0, 2500), "good")
    store_log(logs, part(log, 2500, 5000), "bad")
    good, bad = (simlog.open_run(name, logs) for name in ("good", "bad"))
    bad.update(tags={"rejected": "wet"})
    said, real = prepare()
    assert [run.id for run in real.manifest.runs] == [good.id] and "left out: 1" in said

    assert len(prepare("good", "bad")[1].manifest.runs) == 2
    edit(recipe := tmp_path / "out/real.toml", "rate = 20", "rate = 10")
    edit(tmp_path / "out/car.toml", "[body]", "[body]  # Mine")
    said, real = prepare(mass=2 * CAR.body.mass)
    assert f"other runs than were fitted, such as {bad.id}" in said and "car.toml has mass" in said
    assert real.manifest.rate_hz == 10

    edit(recipe, f'"{good.id}",', "")
    assert "run good is left out of real" in prepare()[0]
    edit(recipe, '"ay", ', "")
    with pytest.raises(simlog.SimlogError, match="ay is missing"):
        prepare()

    recipe.unlink()
    shutil.rmtree(bad.folder)
    with pytest.raises(simlog.SimlogError, match="it was kept") as refusal:
        prepare()
    assert "every file there that you have edited" in refusal.value.remedy


def test_a_faulty_ax_is_no_input_and_the_files_of_fit_car_are_taken(log, logs, tmp_path, prepare):
    store_log(logs, log | {"ax": -log["ax"]})
    simlog.fit_car(logs=logs, **facts(CAR), out=tmp_path / "out/car.toml")
    said, real = prepare()
    assert "ax of run" in said and "keeping" not in said
    assert "ax" not in real.channels and "ay" in real.channels


def test_a_short_log_is_refused_before_any_driving(log, logs, prepare):
    store_log(logs, part(log, 0, 1500))
    with pytest.raises(simlog.SimlogError, match="hold 15 s of driving"):
        prepare()


def test_labels_do_not_change_the_fitted_car(log, logs, tmp_path, prepare):
    store_log(tmp_path / "plain", part(log, 0, 3000))
    store_log(logs, part(log, 0, 3000), without=())
    prepare()
    plain = simlog.fit_car(logs=tmp_path / "plain", **facts(CAR))
    assert simlog.load_car(tmp_path / "out/car.toml").rear == plain.car.rear


def test_a_delay_that_the_check_warns_of_is_passed_on(log):
    channels = part(log, 0, 2000)
    driving = simlog.Driving.from_arrays(channels.pop("t"), **channels)
    late = replace(driving, delays={"ay": "ay is late.", "throttle": "throttle is late."})
    fit = identification({"a": [late]}, simlog.plausible_car(**facts(CAR)), {"a": "a"}).run()
    assert [text for text in fit.warnings if "late" in text] == [
        "run a may bias the fit: ay is late."
    ]
