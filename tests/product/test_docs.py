import re
import shlex

import pytest
import typer

import simlog
from simlog.cli.main import app
from support.manual import ROOT, blocks

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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
    code = [text for _, language, text in blocks(page.name) if language not in ("toml", "python")]
    for line in re.findall(
        r"(?:^|& )simlog ([^&\n]*)", "\n".join(code).replace("\\\n", ""), re.MULTILINE
    ):
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for option in command.params for name in option.opts + option.secondary_opts}
        assert {word.split("=")[0] for word in words if word.startswith("--")} <= known, line


def test_the_channel_table_is_the_declared_one():
    page = (ROOT / "docs" / "signals.md").read_text("utf-8")
    for c in simlog.CHANNELS.values():
        assert f"| `{c.name}` | {c.unit} | {c.meaning} | {c.resample} |" in page


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_some_test_follows_each_page_that_has_something_to_run(page):
    tests = "".join(path.read_text("utf-8") for path in (ROOT / "tests").glob("*/test_*.py"))
    if any(language in ("sh", "python") for _, language, _ in blocks(page.name)):
        assert f'"{page.name}"' in tests
