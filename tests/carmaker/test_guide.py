"""docs/carmaker.md works as it is written, with the stand-in for CarMaker."""

from simlog import list_runs
from support.carmaker import StandIn
from support.manual import follow


def test_a_grid_is_driven_imported_and_exported(tclsh, tmp_path):
    (tmp_path / "MyProject/Data").mkdir(parents=True)
    with StandIn(tmp_path / "MyProject") as carmaker:
        follow("carmaker.md", tmp_path, swap={"16660": str(carmaker.port)})
    for logs in ("logs", "imported"):
        runs = list_runs(tmp_path / logs).runs
        assert {run.tags["maneuver"] for run in runs} == {"j-turn", "slalom-18", "race-track"}
        assert len(runs) == 3 and not any("rejected" in run.tags for run in runs)
    assert len(list((tmp_path / "scenarios").glob("*.xosc"))) == 3
    assert (tmp_path / "MyProject/Data/TestRun/simlog/grid.ts").is_file()
