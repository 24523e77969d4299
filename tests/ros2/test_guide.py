import pytest

import simlog
from support.manual import follow


@pytest.mark.parametrize("distro", ["kilted"])
def test_the_guide_works_from_an_empty_folder(ros, tmp_path):
    launch, env = ros.launch
    folder = tmp_path / "Läufe été"
    follow("ros2.md", folder, launch=[*launch[:-1], f"--wd={folder}"], env=env | ros.eager())

    runs = {run.manifest.source: run for run in simlog.list_runs(folder / "logs").runs}
    live, bag = (runs[source].channels(["yaw_rate"]) for source in ("ros2", "bag"))
    assert live["yaw_rate"].max() == bag["yaw_rate"].max() > 0.05
    assert len(simlog.read_bag(folder / "again.mcap")["/simlog/signals"]) > 100
