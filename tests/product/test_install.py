"""simlog as a user gets it: outside the checkout, with only its base dependencies."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FOLDERS = {"app": "simlog"} | {
    f: f"simlog/{f}" for f in ("logger", "scenarios", "schemas", "trainers")
}
# The ROS wheels of the test environment must not reach into another one.
CLEAN = {k: v for k, v in os.environ.items() if "ROS" not in k and k != "LD_LIBRARY_PATH"}


def run(*command, cwd=None, status=0):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=CLEAN, capture_output=True, text=True
    )
    assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done


def install(folder, python, requirement):
    uv = shutil.which("uv", path=Path(sys.executable).parent)
    run(uv, "venv", "--python", python, folder / "venv")
    lock = ROOT / "requirements.lock"
    run(uv, "pip", "install", "--python", folder / "venv", "--constraint", lock, requirement)
    return shutil.which("simlog", path=folder / "venv" / ("Scripts" if os.name == "nt" else "bin"))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the checkout's files, without what earlier builds left there."""
    folder = tmp_path_factory.mktemp("source")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.stdout.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    for words in ("init", "add .", "-c user.name=test -c user.email=test@invalid commit -m all"):
        run("git", *words.split(), cwd=folder)
    return folder


def test_the_wheel_holds_every_source_file_and_runs_the_demo(source, tmp_path):
    run(sys.executable, "-m", "uv", "build", "--wheel", "--out-dir", tmp_path, source)
    (wheel,) = tmp_path.glob("*.whl")
    expected = {
        f"{package}/{path.relative_to(source / folder).as_posix()}"
        for folder, package in FOLDERS.items()
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    assert {n for n in zipfile.ZipFile(wheel).namelist() if n.startswith("simlog/")} == expected

    simlog = install(tmp_path, sys.executable, wheel)
    assert "simlog train" in run(simlog, "demo", "my démo", cwd=tmp_path).stdout
    folder = tmp_path / "my démo" / "dataset"
    dataset = json.loads((folder / "dataset.json").read_text("utf-8"))
    splits = dataset["splits"]
    assert len(dataset["runs"]) + len(dataset["left_out"]) == 470
    assert splits["train"]["rows"] + splits["test"]["rows"] == pytest.approx(406_000, rel=0.1)
    assert splits["validation"]["rows"] == pytest.approx(99_000, rel=0.1)
    shares = [share for entry in dataset["runs"] for share in entry["shares"]]
    for split in ("train", "test"):
        assert len({share["tags"]["class"] for share in shares if share["split"] == split}) == 14
    assert (folder / "overview.png").read_bytes().startswith(b"\x89PNG")

    for command, hint in [
        (["train", folder, "--out", "model"], '".[train]"'),
        (["view"], '".[viewer]"'),
        (["record", "ros2"], "rclpy"),
    ]:
        assert hint in run(simlog, *command, cwd=tmp_path, status=1).stderr

    python = Path(simlog).with_name("python")
    assert "WindowDataset" in run(python, "-c", "import simlog; help(simlog)").stdout
    code = "import simlog\ntry: simlog.FrameDataset('x')\nexcept simlog.SimlogError as e: print(e)"
    assert '".[train]"' in run(python, "-c", code).stdout


def test_a_git_url_installs_on_the_oldest_python_and_a_real_bag_becomes_a_dataset(
    source, tmp_path, samples
):
    kept = sorted(Path(sys.base_prefix).parent.glob("3.10*/bin/python3.10"))
    python = next(iter(kept), None) or shutil.which("python3.10")
    if python is None:
        pytest.skip("there is no Python 3.10")
    simlog = install(tmp_path, python, f"git+{source.as_uri()}")
    run(simlog, "import", samples / "ros2/vehicle_steer_imu_db3", cwd=tmp_path)
    dataset = json.loads(
        run(simlog, "build-dataset", "--out", "set", "--json", cwd=tmp_path).stdout
    )
    assert dataset["rate_hz"] == 20 and {"vx", "yaw_rate", "road_wheel_angle"} <= {
        *dataset["channels"]
    }
    assert 800 < sum(split["rows"] for split in dataset["splits"].values()) < 900
