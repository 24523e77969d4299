import pytest

from support.sweeps import PLUGIN


@pytest.fixture
def toy(tmp_path):
    """Writes a grid, and returns the arguments that run it on a plugin's simulator."""
    (tmp_path / "plugin.py").write_text(PLUGIN)
    (tmp_path / "trouble").touch()

    def arguments(count, *acts):
        cases = [f"n = {{ from = 1, to = {count}, step = 1 }}"]
        cases += [f"n = 0\nact = '{act}'" for act in acts]
        (tmp_path / "toy.toml").write_text("".join(f"[[cases]]\n{case}\n" for case in cases))
        return ["toy.toml", "--plugin", "plugin.py", "--sim", "toy"]

    return arguments
