"""Rerun the tables of docs/benchmarks.md.

python benchmarks/run.py                    every script that the page has rows for
python benchmarks/run.py sweep              one script
python benchmarks/run.py sizes/runs small   one script, with its own arguments
python benchmarks/run.py --write [SCRIPT]   also replace those rows in the page
"""

import os
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
PAGE = HERE.parent / "docs" / "benchmarks.md"


def rerun(script: str, arguments: list[str]) -> str | None:
    """The rows that a script prints, or None if it fails."""
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE), str(HERE.parent / "tests")])}
    # Both sides start from cached bytecode, as they do after pip has installed them.
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    launch = [sys.executable, "-m", script.replace("/", "."), *arguments]
    done = subprocess.run(launch, cwd=HERE, env=env, stdout=subprocess.PIPE, text=True)
    print(done.stdout, end="", flush=True)
    return None if done.returncode else "".join(_rows_of(script).findall(done.stdout)) or None


def _rows_of(script: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^\| `{re.escape(script)}` \|.*\n)+", re.MULTILINE)


def main() -> None:
    words = [word for word in sys.argv[1:] if word != "--write"]
    listed = re.findall(r"^\| `([\w/]+)` \|", PAGE.read_text("utf-8"), re.MULTILINE)
    failed = []
    for script in words[:1] or dict.fromkeys(listed):
        if (rows := rerun(script, words[1:])) is None:
            failed.append(script)
        elif "--write" in sys.argv:
            before, after = _rows_of(script).split(PAGE.read_text("utf-8"))
            PAGE.write_text(before + rows + after, "utf-8")
    if failed:
        sys.exit(f"No rows came from: {', '.join(failed)}")


if __name__ == "__main__":
    main()
