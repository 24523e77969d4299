import simlog
from support.manual import follow


def test_the_datasets_page_works(tmp_path):
    assert "(64, 20, 2)" in follow("datasets.md", folder := tmp_path / "Läufe été")
    assert set(simlog.open_dataset(folder / "held-out").read("test")["tag.mu"]) == {0.4}
