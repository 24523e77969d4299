import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("page", ["simulator.md", "maneuvers.md"])
def test_examples_in_the_docs_run(page):
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert examples
    done = subprocess.run([sys.executable, "-c", "".join(examples)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
