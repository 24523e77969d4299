import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import simlog
from simlog.cli.main import app
from simlog.schemas.mapping import load_mapping
from simlog.schemas.userfiles import load

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", text(name), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_documented_command_and_option_exists(page):
    code = re.findall(r"```(?:sh|console|)\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for line in re.findall(r"^simlog (.*)", "\n".join(code).replace("\\\n", ""), re.MULTILINE):
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for option in command.params for name in option.opts + option.secondary_opts}
        assert {word.split("=")[0] for word in words if word.startswith("--")} <= known, line


def test_the_channel_table_is_the_declared_one():
    for c in simlog.CHANNELS.values():
        assert f"| `{c.name}` | {c.unit} | {c.meaning} | {c.resample} |" in text("signals.md")


def test_the_example_files_are_valid(tmp_path):
    loaders = {"mappings.md": load_mapping, "datasets.md": lambda path: load(simlog.Recipe, path)}
    for page, loader in loaders.items():
        for block in blocks(page, "toml"):
            (tmp_path / "example.toml").write_text(block, "utf-8")
            assert loader(tmp_path / "example.toml").model_fields_set


def test_the_python_examples_record_a_run_and_load_its_dataset(cli, tmp_path):
    def run(page):
        code = "\n".join(blocks(page, "python"))
        done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()

    run("runs.md")
    cli("build-dataset", "--out", "dataset")
    run("datasets.md")
