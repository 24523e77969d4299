"""The study from nothing to its report, at the smallest size."""

import json
import re
from dataclasses import replace

import pytest

import simlog
from simlog.trainers.studies import ignition, ignition_report
from support.kept_models import KEPT

TINY = replace(
    ignition.QUICK,
    grid={"cases": [{"maneuver": "camera-laps", "track": [125, 126, 127]}]},
    models={name: {"epochs": 1, "frames": 4} for name in ignition_report.ORDER},
    overfit_frames=[4],
    overfit_steps=60,
    duration_s=1,
)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """Scoring the ResNet on a whole lap would take most of a minute, so a lap is cut short."""
    out = tmp_path_factory.mktemp("study")
    logs = tmp_path_factory.mktemp("laps")
    simlog.run_sweep(TINY.grid, logs, workers=0)
    ignition.claim_study(out, "driving")
    recipe = {"rate": 10, "filter": {"speed": {"min": 1, "max": 12}}, "split": {"by": "run"}}
    recipe["channels"] = ["frame", "speed", "steering_wheel_angle", "throttle", "brake"]
    simlog.build_dataset(recipe, out=out / "ignition-quick/dataset", logs=logs)
    return simlog.study_ignition(out, plan=TINY, workers=0)


def test_a_reduced_report_covers_every_model_and_judges_no_target(written):
    text, results = (
        written.read_text("utf-8"),
        json.loads(written.with_name("results.json").read_text()),
    )
    assert "no like-for-like" in text and "A reduced study" in text and "missed" not in text
    for name in ignition_report.ORDER:
        accuracy = results["models"][name]["metrics"]["pedals"]["accuracy"]
        assert f"| `{name}` | {accuracy:.3f} |" in text and f"| `{name}` | 801 | 0 of 1 |" in text
    assert all((written.parent / name).is_file() for name in re.findall(r"\((img/.*)\)", text))
    assert [trial["targets"] for trial in results["overfit"]] == ["unit", "100"]
    assert len(simlog.list_runs(written.parent / "ignition-quick/drives").runs) == 4


def test_a_full_report_states_its_missed_targets(written, tmp_path):
    results = json.loads(written.with_name("results.json").read_text())
    results["plan"]["name"] = "full"
    metrics = results["models"]["driver"]["metrics"]
    metrics["pedals"]["accuracy"], metrics["pedals_with_caution"]["accuracy"] = 0.95, 0.75
    models = written.parent / "ignition-quick/models"
    text = ignition_report.write_report(results, models, tmp_path).read_text("utf-8")
    assert "0.950 | met" in text and "sends | 0.93 | 0.750 | **missed**" in text
    assert "no lap | **missed**" in text


def test_a_study_resumes_with_its_unfinished_jobs(written):
    before, stages = written.read_bytes(), []
    (written.parent / "ignition-quick/results/drive-driver-801.json").unlink()
    simlog.study_ignition(
        written.parent, plan=TINY, workers=0, force=True, progress=lambda s, *_: stages.append(s)
    )
    assert [stage for stage in stages if "Finished" in stage] == ["Finished drive-driver-801"]
    assert written.read_bytes() == before
    with pytest.raises(simlog.SimlogError, match="a study with other settings"):
        simlog.study_ignition(written.parent, plan=TINY, epochs=2)


def test_a_finished_study_runs_again_without_force_on_any_machine(written, monkeypatch):
    monkeypatch.setattr(ignition.platform, "machine", lambda: "other")
    stamp = written.stat().st_mtime_ns
    assert simlog.study_ignition(written.parent, plan=TINY, workers=0) == written
    assert written.stat().st_mtime_ns == stamp


@pytest.mark.parametrize("name", ["report.md", "results.json", "img/ignition-curves.png"])
def test_an_edited_output_is_replaced_only_with_force(written, name):
    edited, deleted = written.parent / name, written.parent / "img/ignition-driver-saliency.png"
    original = edited.read_bytes()
    edited.write_text("mine")
    deleted.unlink()
    with pytest.raises(simlog.SimlogError, match=f"(?s){edited.name} exists with other.*--force"):
        simlog.study_ignition(written.parent, plan=TINY, workers=0)
    assert edited.read_text() == "mine" and not deleted.exists()
    simlog.study_ignition(written.parent, plan=TINY, workers=0, force=True)
    assert edited.read_bytes() == original and deleted.exists()


@pytest.mark.parametrize(
    ("command", "name", "options"),
    [
        ("curriculum", "report.md", ["--classes", "seed", "--epochs", 2]),
        ("estimators", "comparison.md", ["--no-simulated"]),
    ],
)
def test_a_refused_report_keeps_the_trained_models(command, name, options, cli, tmp_path):
    out = tmp_path / "study"
    arguments = ["study", command, "--out", out, "--dataset", KEPT / "dataset", "--quick"]
    arguments += ["--seeds", 1, "--workers", 0, *options]
    out.mkdir()
    ignition.claim_study(out, "roll and sideslip")
    (report := out / name).write_text("mine")
    assert "--force" in cli(*arguments, status=1).stderr
    assert report.read_text() == "mine" and not list(out.glob("*.png"))
    stamps = {path: path.stat().st_mtime_ns for path in out.rglob("weights.safetensors")}
    cli(*arguments, "--force")
    cli(*arguments)
    assert report.read_text("utf-8").startswith("# ") and list(out.glob("*.png"))
    assert stamps and stamps == {p: p.stat().st_mtime_ns for p in out.rglob("weights.safetensors")}


def test_a_models_own_drive_is_a_round_of_dagger(written, tmp_path):
    folder = written.parent / "ignition-quick"
    recipe = {"rate": 10, "select": {"include": ["model-driven"]}, "split": {"train": 1}}
    recipe["channels"] = ["frame", "speed", "steering_wheel_angle", "throttle", "brake"]
    visited = simlog.build_dataset(recipe, out=tmp_path / "set", logs=folder / "drives")
    assert visited.manifest.statistics["throttle"].min > 0.9  # The oracle's, not the model's.
    tuned = simlog.train(
        visited, out=tmp_path / "m", start_from=folder / "models/driver", settings={"epochs": 1}
    )
    assert simlog.load_policy(tuned).view == simlog.load_policy(folder / "models/driver").view


def test_the_final_tracks_are_in_no_training_grid():
    for plan in (ignition.FULL, ignition.QUICK):
        tracks = {int(cell.parameters["track"]) for cell in simlog.expand(plan.grid)}
        assert not tracks & {*ignition.FULL.tracks, *ignition.QUICK.tracks}
    small, full = ({cell.id for cell in simlog.expand(n)} for n in ("ignition", "ignition-full"))
    assert small < full


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(simlog.SimlogError, match="is not a study"):
        simlog.study_ignition(tmp_path, quick=True)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_another_papers_study_does_not_replace_the_report(written):
    with pytest.raises(simlog.SimlogError, match="holds a study of driving"):
        simlog.study_curriculum(written.parent, quick=True, workers=0)
