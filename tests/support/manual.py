"""Follows a page of the manual as a reader would: its code blocks in order, in one folder.

- A `sh` block is run line by line by bash, with `simlog` on the path.
- The `python` blocks of a section are run as one program, where the last of them stands.
- Any block whose first line is a comment with just a file's name (`# grid.toml`) is saved as that.
- Other blocks (`text`, `json`, `powershell`) are not run.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
_PART = re.compile(r"^#+ ([^\n]*)$|^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """The section, language and text of each code block."""
    section, path = "", ROOT / page if page == "README.md" else ROOT / "docs" / page
    for title, language, text in _PART.findall(path.read_text("utf-8")):
        if title:
            section = title
        else:
            yield section, language, text


def follow(page, folder, *, sections=None, swap=None, launch=(), env=None):
    """Run a page, or only its `sections`, and return all that it printed. Each step must succeed.

    `swap` maps text of the page to what is run in its place, such as a smaller grid, or `true` for
    a program that is not here. Each entry must be used. `launch` goes before each process.
    """
    swap, used, printed, programs = swap or {}, set(), [], {}
    env = os.environ | (env or {})
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    folder.mkdir(parents=True, exist_ok=True)

    def run(*command):
        done = subprocess.run(
            [*launch, *command],
            cwd=folder,
            env=env,
            capture_output=True,
            text=True,
            timeout=900,
        )
        said = f"{page}: {command[-1]}\n{done.stdout}{done.stderr}"
        assert done.returncode == 0 and "Traceback" not in done.stderr, said
        printed.append(done.stdout + done.stderr)

    found = [block for block in blocks(page) if sections is None or block[0] in sections]
    assert {section for section, _, _ in found} >= set(sections or ()), f"{page} lacks a section"
    for number, (section, language, text) in enumerate(found):
        for old, new in swap.items():
            used |= {old} if old in text else set()
            text = text.replace(old, new)
        if named := re.match(r"# ([\w./-]+\.\w+)\n", text):
            (folder / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / named[1]).write_text(text, "utf-8")
        elif language == "sh":
            for line in filter(str.strip, text.replace("\\\n", "").splitlines()):
                run("bash", "-o", "pipefail", "-c", line)
        elif language == "python":
            programs[section] = programs.get(section, "") + text
            if all(later[:2] != (section, "python") for later in found[number + 1 :]):
                run(sys.executable, "-c", programs[section])
    assert used == set(swap), f"{page} no longer says {set(swap) - used}"
    return "".join(printed)
