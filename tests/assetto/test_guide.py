"""docs/assetto-corsa.md, as far as it needs no Windows. test_windows.py follows the rest."""

import simlog
from support.manual import follow

PAGE = "assetto-corsa.md"


def test_python_example(make_game, pages, tmp_path):
    with make_game().running() as game:
        swap = {
            "duration_s=60": f"duration_s=2, pages={str(pages)!r}, port={game.port}",
            'host="gaming-pc"': f"port={game.port}",
            "sleep(60)": "sleep(2)",
        }
        assert "speed" in follow(PAGE, tmp_path, sections=["From Python"], swap=swap)
    runs = simlog.list_runs(tmp_path / "logs").runs
    assert sorted(run.manifest.details["via"] for run in runs) == ["shm", "udp"]


def test_race_grid(installed, tmp_path):
    (installed.game / "content/cars/ks_mazda_mx5_cup").mkdir()
    places = f"--game-dir '{installed.game}' --documents '{installed.documents}'"
    swap = {"scenarios run": f"scenarios status --json {places}"}
    assert '"done": 0' in follow(PAGE, tmp_path, sections=["Unattended races"], swap=swap)
