import inspect
import re
import subprocess
import sys

import pytest

import simlog
from support.manual import ROOT, blocks, follow

PAGE = (ROOT / "docs" / "python.md").read_text("utf-8")
CALLABLES = [name for name in simlog.__all__ if callable(getattr(simlog, name))]


def test_the_page_lists_exactly_the_public_names():
    rows = PAGE.partition("## The public names")[2].splitlines()
    listed = [re.findall(r"`(\w+)`", row.split("|")[3]) for row in rows if row.startswith("|")]
    assert sorted(name for names in listed for name in names) == sorted(simlog.__all__)


@pytest.mark.parametrize("name", CALLABLES)
def test_a_public_name_explains_itself_and_keeps_the_conventions(name):
    made = getattr(simlog, name)
    assert made.__doc__ and not made.__doc__.startswith(f"{name}(")
    parameters = inspect.signature(made).parameters
    assert not parameters.keys() & {"overwrite", "warn", "tell", "verbose"}
    if "logs" in parameters:
        assert parameters["logs"].default == "logs"
    if "run" in parameters and inspect.isfunction(made):
        assert "logs" in parameters


def test_the_examples_run_and_print_only_what_they_ask_for(tmp_path):
    small = {
        '"ignition", logs="laps"': '{"vary": {"maneuver": "camera-laps", "track": [1, 2, 3], '
        '"rate_hz": 2}}, logs="laps"',
        'build_dataset("ignition", ': "build_dataset(",
        'out="driver"': 'out="driver", settings={"epochs": 1}',
        "laps=1": "duration_s=2",
        '"epochs": 5': '"epochs": 1',
    }
    printed = follow("python.md", tmp_path, swap=small)
    assert printed.startswith("{'planned': 10, 'done': 10") and "error ay" in printed
    assert (tmp_path / "model.onnx").stat().st_size and "http://127.0.0.1:" in printed


def test_the_examples_pass_a_strict_type_check(tmp_path):
    """mypy cannot follow an editable install, so it gets the package as a tree of links."""
    (package := tmp_path / "tree" / "simlog").mkdir(parents=True)
    folders = (ROOT / name for name in ("logger", "scenarios", "schemas", "trainers"))
    for path in (*(ROOT / "app").iterdir(), *folders):
        (package / path.name).symlink_to(path)
    code = "".join(text for _, language, text in blocks("python.md") if language == "python")
    (tmp_path / "job.py").write_text(code + "simlog.train('dataset', out=3)\n", "utf-8")
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nstrict = True\nmypy_path = tree\nfollow_imports = silent\n"
        "[mypy-torch.*,transformers.*,matplotlib.*,onnx.*,numba.*,distributed.*]\n"
        "follow_imports = skip\n"
    )
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "job.py"], cwd=tmp_path, capture_output=True, text=True
    )
    (error,) = re.findall(r"error: (.*)", done.stdout)
    assert error.startswith('Argument "out" to "train"')
