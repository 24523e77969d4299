import pytest
from hypothesis import given
from hypothesis import strategies as st

from simlog.logger.importers.carmaker.infofile import InfoFile
from simlog.schemas.errors import SimlogError

HEAD = b"#INFOFILE1.1 - Do not remove this line!\n"


def test_every_sample_round_trips_byte_for_byte(cm_samples):
    paths = [path for path in cm_samples.iterdir() if path.suffix not in (".erg", ".csv")]
    assert len(paths) >= 11
    for path in paths:
        file = InfoFile.read(path)
        assert bytes(file) == bytes(file.copy()) == path.read_bytes()
        file.update(dict(file))
        assert bytes(file) == path.read_bytes()
        rebuilt = InfoFile()
        rebuilt.update(file)
        assert dict(InfoFile(bytes(rebuilt))) == dict(file)
        entries = [x for x in path.read_bytes().splitlines() if x.strip() and x[:1] not in b"#\t"]
        assert len(file) == len(entries), path


def test_values_blocks_and_empty_entries_of_real_files(cm_samples):
    run = InfoFile.read(cm_samples / "cm10_SineWithDwell.testrun")
    assert run["DrivMan.0.LongDyn"] == "Driver 1 0 $Speed=80"
    assert run["Trailer"] == ""
    assert run["Driver.Long.GGExp"] == ["50 2.0 1.75"]
    assert InfoFile.read(cm_samples / "OutputQuantities")["DStore.Quantities.fast"] == []
    assert InfoFile.read(cm_samples / "DriveUnitMount_rigid.erg.info")["App.BuildVersion"] == "3"


def test_an_edit_changes_its_own_lines_alone_and_keeps_the_line_ends(cm_samples):
    path = cm_samples / "cm10_SineWithDwell.testrun"
    file = InfoFile.read(path)
    file["Vehicle"] = "Mine"
    file.insert("Road.New", ["a", "b"], after="Vehicle")
    del file["Trailer"]
    assert bytes(file) == path.read_bytes().replace(
        b"Vehicle = DemoCar\r\nTrailer =\r\n", b"Vehicle = Mine\r\nRoad.New:\r\n\ta\r\n\tb\r\n"
    )


def test_odd_bytes_quoted_keys_and_a_missing_last_newline():
    data = b"\xef\xbb\xbf" + HEAD + b'Date = \xb4\xeb\n"a key" = x = y\n# k = no\nk = 1\nk\t=\t2'
    file = InfoFile(data)
    assert (file["a key"], file["k"], len(file)) == ("x = y", "2", 3)
    file["new"] = "3"
    assert bytes(file) == data + b"\nnew = 3\n"


def test_a_value_cannot_add_an_entry():
    with pytest.raises(SimlogError, match="line break"):
        InfoFile()["Vehicle"] = "a\nRoad.FName = b"


def test_another_kind_of_file_is_named(tmp_path):
    (tmp_path / "notes").write_text("Vehicle = x")
    with pytest.raises(SimlogError, match="notes: this is not a CarMaker info file"):
        InfoFile.read(tmp_path / "notes")


@given(st.lists(st.sampled_from([*(bytes([b]) for b in b'ab=:#" \t\r\n\xff'), b"\r\n"])))
def test_any_content_is_kept_and_can_be_added_to(parts):
    data = HEAD + b"".join(parts)
    file = InfoFile(data)
    assert bytes(file) == data
    expected = dict(file) | {"z": ["1"]}
    file["z"] = ["1"]
    assert dict(InfoFile(bytes(file))) == expected
