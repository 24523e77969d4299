"""test_cluster.py runs the commands for a cluster, on ports of its own."""

from support.manual import follow


def test_the_page_on_scenarios_works_as_written(tmp_path):
    printed = follow("scenarios.md", tmp_path / "Läufe été", sections=["Scenarios"])
    assert printed.count("17 planned, 17 done") == 2 and "'done': 2" in printed
