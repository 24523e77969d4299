from support.manual import follow


def test_the_check_page_works(tmp_path):
    printed = follow("check.md", tmp_path / "Läufe été")
    assert "ay has the wrong sign" in printed and "mend: ay = { sign = 1 }" in printed
    assert "It exits with 1" in printed
