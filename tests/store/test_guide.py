from support.manual import follow


def test_the_page_on_runs_works_as_written(tmp_path):
    printed = follow("runs.md", tmp_path / "Läufe été")
    assert "driver=ann" in printed and "12.50 to 20.00 s" in printed
