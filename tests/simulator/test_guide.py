from support.manual import follow


def test_the_page_on_the_simulator_works_as_written(tmp_path):
    assert follow("simulator.md", tmp_path).startswith("ok 0.")
