"""A table gives the same run however it was saved, or an error that names the cause."""

import datetime as dt
import gzip
import math
import re
from itertools import zip_longest

import openpyxl
import polars as pl
import pytest
import python_calamine
from hypothesis import given, settings
from hypothesis import strategies as st

from simlog.logger.importers.importing import import_paths
from simlog.logger.importers.tables import text, times
from simlog.schemas.errors import SimlogError
from simlog.schemas.headers import split_header
from support.tables import imported

NAMES, UNITS = ["Zeit", "Höhe", "Quer", "Gang"], ["s", "m", "m/s²", "-"]
ROWS = [[n / 4, 1200.5 + 3 * n, round(0.125 * n - 2, 3), n // 10] for n in range(40)]
MAPPING = {
    "time": {"from": "zeit", "unit": "s"},
    "channels": {"z": "HÖHE", "ay": "Quer", "gear": "Gang"},
}


def lines(separator=",", number=str, header=NAMES):
    return [separator.join(header)] + [separator.join(map(number, row)) for row in ROWS]


def german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def inserted(at, *extra, base=None):
    base = base or lines()
    return [*base[:at], *extra, *base[at:]]


FORMS = {
    "semicolons and decimal commas": lines(";", lambda v: str(v).replace(".", ",")),
    "thousands points": lines(";", german),
    "quoted decimal commas": lines(",", lambda v: f'"{german(v)}"'),
    "thousands commas": lines(",", lambda v: f'"{v:,}"'),
    "thousands blanks": lines(";", lambda v: f"{v:,}".replace(",", "\u00a0")),
    "tabs and decimal commas": lines("\t", lambda v: str(v).replace(".", ",")),
    "bars": lines("|"),
    "aligned with blanks": lines(" ", "{:>10}".format),
    "padded": lines(" , "),
    "quoted after a blank": lines(", ", '"{}"'.format),
    "typeset minus": lines(";", lambda v: str(v).replace("-", "\u2212")),
    "exponents": lines(",", "{:.8E}".format),
    "trailing separator": [f"{line}," for line in lines()],
    "trailing separator in rows alone": [lines()[0], *(f"{line}," for line in lines()[1:])],
    "leading separator": [f",{line}" for line in lines()],
    "lines quoted whole": [f'"{line}"' for line in lines()],
    "units in the header": lines(header=[f"{n} [{u}]" for n, u in zip(NAMES, UNITS, strict=True)]),
    "units line": inserted(1, ",".join(UNITS)),
    "bracketed units line": inserted(1, "[s],[m],[m/s2],[1]"),
    "commented header": ["# " + lines()[0], *lines()[1:]],
    "title block": inserted(0, "Test drive", "Date,2024-05-29", "Rate,4,Hz", "Driver,Jo", ""),
    "title block from a spreadsheet": inserted(0, "Test drive,,,", "Rate,4,Hz,", ",,,"),
    "title of figures": inserted(0, "2024-05-29", "17"),
    "group names": inserted(0, "Logger,Position,Motion,Motion"),
    "separator line": ["sep=;", *lines(";")],
    "empty rows": inserted(5, "", ",,,", "   ", base=inserted(1, "")),
    "comments": inserted(3, "# pit stop, 20 s, new tyres", "// 1,2,3,4,5,6"),
    "repeated header": inserted(3, lines()[0]),
    "remarks with separators": [f"{lines()[0]},Bemerkung (frei)"]
    + [f'{line},"nass, kalt;\t2024-05-29 12:00\nTeil 2"' for line in lines()[1:]],
    "header with another separator": ["# " + lines()[0], *lines(" ")[1:]],
    "title with a table of its own": inserted(0, "Rate,Mass,Wheelbase,Run", "4,1400,2.6,1", ""),
    "descriptions": inserted(1, "time since start,above the sea,to the left,as engaged"),
    "units of 1": inserted(1, "s,1,1,1"),
    "remarks with an open quote": [f"{lines()[0]},Notiz", f'{lines()[1]},"nass']
    + [f"{line},ok" for line in lines()[2:]],
    "units in the cells": [lines()[0], *(f"{t} s,{z}m,{a} m/s²,{g}" for t, z, a, g in ROWS)],
    "aligned with blanks on both sides": lines(" ", "{:^12}".format),
    "footer": [*lines(), "", "Total,1,2,3", "End of export"],
}


def values(run):
    return run.channels(["z", "ay", "gear"]).drop("episode").rows()


TRUTH = [(round(t * 1e9), z, ay, gear) for t, z, ay, gear in ROWS]


@pytest.mark.parametrize("form", FORMS)
def test_layout_does_not_change_the_values(form, tmp_path, logs):
    (path := tmp_path / "drive.csv").write_text("\n".join(FORMS[form]) + "\n", encoding="utf-8")
    run = imported(path, logs, MAPPING)
    assert values(run) == TRUTH
    assert run.stream("table").shape == (40, 5 if "remarks" in form else 4)
    assert "Jo" not in (run.folder / "run.json").read_text(encoding="utf-8")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_encoding_and_line_ends_do_not_change_the_values(encoding, end, tmp_path, logs):
    content = "\ufeff" + end.join(FORMS["units line"])
    (path := tmp_path / "drive.CSV").write_bytes(content.encode(encoding))
    assert values(imported(path, logs, MAPPING)) == TRUTH


@pytest.mark.parametrize("unit", ["m/s²", "°", "µs", "N·m"])
@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8", "\r"), ("cp1252", "\n"), ("cp1252", "\r\n"), ("utf-16", "\r\n")]
)
def test_one_symbol_in_a_header_is_read_right(unit, encoding, end, tmp_path, logs):
    (path := tmp_path / "a.csv").write_bytes(f"t,x [{unit}]{end}0,1{end}1,2".encode(encoding))
    assert imported(path, logs).manifest.streams["table"].units == {f"x [{unit}]": unit}


@pytest.mark.parametrize(
    ("encoding", "end"), [("cp1252", "\n"), ("cp1252", "\r\n"), ("mac-roman", "\r")]
)
def test_a_spreadsheets_legacy_encoding_does_not_change_the_values(encoding, end, tmp_path, logs):
    (path := tmp_path / "drive.csv").write_bytes(end.join(lines()).encode(encoding))
    assert values(imported(path, logs, MAPPING)) == TRUTH


@pytest.mark.parametrize("header", [b"t,ay [m/s\xb2]", b"t,ay \x80"])
def test_utf8_under_a_header_in_another_encoding_is_refused(header, tmp_path, logs):
    (path := tmp_path / "a.csv").write_bytes(header + "\n0,\u22121.5\n1,2\n2,3\n".encode())
    with pytest.raises(SimlogError, match="mixes encodings"):
        imported(path, logs)


def test_typographic_minus_signs_in_utf8_keep_their_values(tmp_path, logs):
    truth = [round(math.sin(n / 9), 3) for n in range(60)]
    rows = [f"{n / 20:.2f},{60 + n / 4:.2f},{ay:.3f}" for n, ay in enumerate(truth)]
    rows = [row.replace("-", "\u2212") + ",Anna,2024-05-13" for row in rows]
    header = "Time [s],Speed [km/h],AccY [m/s^2],Driver,Date"
    (path := tmp_path / "a.csv").write_text("\n".join([header, *rows, ""]), encoding="utf-8")
    assert imported(path, logs).stream("table")["AccY [m/s^2]"].to_list() == truth


@settings(max_examples=40)
@given(form=st.sampled_from(sorted(FORMS)), block=st.integers(20, 400))
def test_block_edges_do_not_change_the_values(form, block, tmp_path_factory):
    folder = tmp_path_factory.mktemp("blocks")
    (path := folder / "drive.csv").write_text(
        "\r\n".join(FORMS[form]), encoding="utf-8", newline=""
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", block)
        assert values(imported(path, folder / "logs", MAPPING)) == TRUTH


def test_other_containers_give_the_same_values(tmp_path, logs):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Daten")
    for row in (["Test drive"], [], NAMES, UNITS, *ROWS):
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    pl.DataFrame(ROWS, NAMES, orient="row").write_parquet(tmp_path / "b.parquet")
    (tmp_path / "c.csv.gz").write_bytes(gzip.compress("\n".join(lines()).encode()))
    (tmp_path / "d.txt").write_text("\n".join(lines("\t")), encoding="utf-8")
    (tmp_path / "notes.txt").write_text("Dry, 21 degrees.\n")
    (tmp_path / "~$a.xlsx").write_bytes(b"lock")
    (tmp_path / "broken.csv").write_text("Zeit,Quer\n")
    report = import_paths(tmp_path, logs, MAPPING)
    assert [values(run) for run in report.runs] == [TRUTH] * 4
    assert list(report.failed) == [tmp_path / "broken.csv"]


def test_words_in_the_first_rows_do_not_make_them_a_heading(tmp_path, logs):
    (path := tmp_path / "a.csv").write_text("t,gear\n0,N\n1,N\n2,1\n3,2\n4,2\n5,3\n")
    assert imported(path, logs).stream("table")["gear"].to_list() == [None, None, 1, 2, 2, 3]


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
def test_a_cell_that_is_no_number_keeps_its_text(name, tmp_path, logs):
    cells = [1, "N", 2, None, "#DIV/0!", 3, "n/a", 4]
    book = openpyxl.Workbook()
    for row in (rows := [("t", "gear"), *enumerate(cells)]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    (tmp_path / "a.csv").write_text("".join(f"{t},{cell or ''}\n" for t, cell in rows))
    table = imported(tmp_path / name, logs).stream("table")
    assert table["gear"].to_list() == [1, None, 2, None, None, 3, None, 4]
    texts = [cell if isinstance(cell, str) else None for cell in cells]
    if name == "a.xlsx" and not hasattr(python_calamine, "CellError"):
        texts[4] = None
    assert table["gear.text"].to_list() == texts


@pytest.mark.parametrize("row", ["ERR,ERR", "1,2,3"])
def test_a_row_that_cannot_be_read_keeps_its_place_in_time(row, tmp_path, logs):
    (path := tmp_path / "a.csv").write_text("\n".join(["a,b", *["1,2"] * 9, row, *["3,4"] * 9]))
    run = imported(path, logs, {"time": {"rate_hz": 1}, "channels": {"x": "a"}})
    assert run.channels().filter(x=3)["t_ns"][0] == 10 * 10**9


@settings(max_examples=60)
@given(
    st.lists(
        st.sampled_from(["7", "0.5", "1,23", "1,234", "1.234", "2.345,6", "2,345.6"]), min_size=2
    ),
    st.sampled_from([";", "\t"]),
    st.sampled_from(["1", "0.5", "0,5"]),
)
def test_a_mark_has_one_meaning_in_a_column(tmp_path_factory, cells, separator, other):
    folder = tmp_path_factory.mktemp("formats")
    rows = [("t", "other", "x"), *((str(n), other, cell) for n, cell in enumerate(cells))]
    (folder / "a.csv").write_text("\n".join(map(separator.join, rows)))
    run = imported(folder / "a.csv", folder / "logs")
    if "x" in run.manifest.streams["table"].ambiguous:
        assert {"1,234", "1.234"} & set(cells) and "ambiguous" in run.manifest.notes[-1]
        return
    read = dict(zip(cells, run.stream("table")["x"], strict=True))
    point = {"7": 7, "0.5": 0.5, "1,234": 1234, "1.234": 1.234, "2,345.6": 2345.6}
    comma = {"7": 7, "1,23": 1.23, "1,234": 1.234, "1.234": 1234, "2.345,6": 2345.6}
    if not any(read.items() <= meanings.items() for meanings in (point, comma)):
        assert read.items() <= (point | comma).items() and not {"1,234", "1.234"} & set(cells)
        assert "both decimal points and decimal commas" in run.manifest.notes[0]


@pytest.mark.parametrize("lengths", [(60, 3), (3, 60, 10), (3, 3, 3, 60)])
@pytest.mark.parametrize("trimmed", [False, True])
def test_columns_of_unequal_length_are_stored_whole(lengths, trimmed, tmp_path, logs):
    columns = [[f"{name}{k}", *map(str, range(n))] for k, n in enumerate(lengths) for name in "tv"]
    rows = map(",".join, zip_longest(*columns, fillvalue=""))
    (path := tmp_path / "a.csv").write_text(
        "\n".join(r.rstrip(",") if trimmed else r for r in rows)
    )
    stored = imported(path, logs).stream("table")
    assert [[c.name, *(f"{v:g}" for v in c.drop_nulls())] for c in stored] == columns


@pytest.mark.parametrize(("first", "time"), [("about 0.0", None), ("\uff10\uff0e\uff10", 0)])
def test_a_narrow_tables_first_row_is_kept_although_a_cell_is_odd(first, time, tmp_path, logs):
    rows = "".join(f"{n}.5,{n}.25\n" for n in range(30))
    (path := tmp_path / "a.csv").write_text(f"t,v\n{first},36.25\n{rows}", "utf-8")
    assert imported(path, logs).stream("table").row(0)[:2] == (time, 36.25)


def test_rows_below_a_list_of_settings_are_not_taken_for_one_column(tmp_path, logs):
    title = "".join(f"Channel : Signal {n}\nID : {n}\n" for n in range(3)) + "Log : one\n"
    rows = "".join(f"10:00:{n:02}.5,{n},20,30\n" for n in range(30))
    (path := tmp_path / "a.csv").write_text(title + rows)
    run = imported(path, logs)
    assert run.stream("table").shape == (30, 4) and "no header" in run.manifest.notes[0]


@pytest.mark.parametrize(
    ("header", "split"),
    [
        ("Brake (calculated)", ("Brake", None)),
        ("Wheel speed (FL)", ("Wheel speed", None)),
        ("Speed (Knots)", ("Speed", "Knots")),
        ("Time (milliseconds)", ("Time", "milliseconds")),
        ("Speed (miles per hour)", ("Speed", "miles per hour")),
        ("Vehicle Speed (mph) *OBD", ("Vehicle Speed *OBD", "mph")),
        ('Speed|"MPH"|0.0|150.0|10', ("Speed", "MPH")),
    ],
)
def test_only_a_unit_is_taken_for_one(header, split):
    assert split_header(header) == split


def test_each_sheet_with_a_table_is_a_stream(tmp_path, logs):
    book = openpyxl.Workbook()
    for title in ("bus", "imu"):
        sheet = book.create_sheet(title)
        for row in (["t", title], [0, 1.5], [1, 2.5]):
            sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    assert list(imported(tmp_path / "a.xlsx", logs).manifest.streams) == ["bus", "imu"]


MOMENTS = [dt.datetime(2024, 5, 29, 23, 59, 58) + dt.timedelta(seconds=n / 4) for n in range(20)]
EPOCH = [
    round(moment.replace(tzinfo=dt.timezone.utc).timestamp() * 4) * 250_000_000
    for moment in MOMENTS
]


def times_of(tmp_path, logs, header, form, column, moments=MOMENTS, **keys):
    rows = [f"{moment.strftime(form)};1" for moment in moments]
    (path := tmp_path / "drive.csv").write_text("\n".join([f"{header};v", *rows]))
    run = imported(path, logs, {"time": {"from": column, **keys}, "channels": {"speed": "v"}})
    return run.channels()["t_ns"].to_list()


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%dT%H:%M:%S.%f", "%Y-%m-%d %H:%M:%S.%fZ", "%Y/%m/%d %H:%M:%S.%f+00:00"),
        *("%d.%m.%Y %H:%M:%S,%f", "%d/%m/%Y %H:%M:%S.%f", "%m/%d/%y %I:%M:%S.%f %p"),
        *("%d %b %Y %H:%M:%S.%f", "%B %d, %Y %H:%M:%S.%f"),
    ],
)
def test_dates_in_any_spelling(form, tmp_path, logs):
    assert times_of(tmp_path, logs, "when", form, "when") == EPOCH


@pytest.mark.parametrize("separator", ["\t", ", "])
def test_blanks_in_names_and_dates_separate_nothing(separator, tmp_path, logs):
    rows = [["local time", "speed (km/h)"], *([str(moment), "36"] for moment in MOMENTS)]
    (path := tmp_path / "a.csv").write_text("\n".join(map(separator.join, rows)))
    run = imported(path, logs, {"time": {"from": "local time"}, "channels": {"speed": "speed"}})
    assert run.channels()["t_ns"].to_list() == EPOCH


def test_a_list_in_one_cell_does_not_make_blanks_the_separator(tmp_path, logs):
    scan = " ".join(["0.33"] * 360)
    (path := tmp_path / "a.csv").write_text("".join(f"{n},1.5,36,{scan}\n" for n in range(20)))
    run = imported(path, logs, {"time": {"rate_hz": 10}, "channels": {"speed": "column_3"}})
    assert run.channels()["speed"].to_list() == [36] * 20


@given(st.datetimes(dt.datetime(1980, 1, 1), dt.datetime(2100, 1, 1)), st.sampled_from(["Z", ""]))
def test_the_fast_and_the_general_timestamp_parser_agree(moment, zone):
    cells = pl.Series([moment.isoformat() + zone, None, "٢٩.05.2024 ١٢:00"])
    assert times.timestamps(cells[:2]).to_list() == [moment, None]
    assert times.timestamps(cells).to_list() == [moment, None, None]


def test_a_zone_becomes_utc(tmp_path, logs):
    found = times_of(tmp_path, logs, "when", "%Y-%m-%dT%H:%M:%S.%f+02:00", "when")
    assert found == [time - 7200 * 10**9 for time in EPOCH]


@pytest.mark.parametrize("form", ["%H:%M:%S.%f", "%H:%M:%S,%f", "%I:%M:%S.%f %p", "%M:%S.%f"])
def test_a_clock_keeps_counting_past_midnight(form, tmp_path, logs):
    found = times_of(tmp_path, logs, "Time", form, "Time")
    assert [time - found[0] for time in found] == [n * 250_000_000 for n in range(20)]


@pytest.mark.parametrize(("day", "hours"), [((2024, 3, 31), 1), ((2024, 10, 27), -1)])
@pytest.mark.parametrize("form", ["%d.%m.%Y %H:%M:%S.%f", "%H:%M:%S.%f", "parquet"])
def test_a_change_to_or_from_summer_time_is_no_jump(day, hours, form, tmp_path, logs):
    steady = [dt.datetime(*day, 1, 59, 58) + dt.timedelta(seconds=n / 4) for n in range(20)]
    local = [moment + dt.timedelta(hours=hours * (moment.hour > 1)) for moment in steady]
    if form == "parquet":
        pl.DataFrame({"when": local, "v": 1.0}).write_parquet(path := tmp_path / "a.parquet")
        run = imported(path, logs, {"time": {"from": "when"}, "channels": {"speed": "v"}})
        found = run.channels()["t_ns"].to_list()
    else:
        found = times_of(tmp_path, logs, "when", form, "when", local)
    assert [time - found[0] for time in found] == [n * 250_000_000 for n in range(20)]


def test_a_pause_of_an_hour_by_day_stays(tmp_path, logs):
    moments = [dt.datetime(2024, 3, 31, *at) for at in ((11, 59, 58), (11, 59, 59), (13, 0, 0))]
    found = times_of(tmp_path, logs, "when", "%d.%m.%Y %H:%M:%S", "when", moments)
    assert found[2] - found[1] == 3601 * 10**9


def test_date_and_time_in_two_columns_are_joined(tmp_path, logs):
    assert times_of(tmp_path, logs, "Date;Time", "%d.%m.%Y;%H:%M:%S.%f", "Date+Time") == EPOCH


def test_a_workbooks_dates(tmp_path, logs):
    book = openpyxl.Workbook()
    for row in (["when", "clock", "v"], *([moment, moment.time(), 1] for moment in MOMENTS)):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    run = imported(
        tmp_path / "a.xlsx", logs, {"time": {"from": "when"}, "channels": {"speed": "v"}}
    )
    assert run.channels()["t_ns"].to_list() == EPOCH
    run.update(mapping={"time": {"from": "clock"}})
    assert set(run.channels()["t_ns"].diff().drop_nulls()) == {250_000_000}


def test_an_ambiguous_date_is_refused_with_both_readings(tmp_path, logs):
    early = [moment - dt.timedelta(days=27, hours=5) for moment in MOMENTS]
    form = "%d/%m/%Y %H:%M:%S.%f"
    with pytest.raises(SimlogError, match=r"02/05/2024.*when\.day_first.*when\.month_first"):
        times_of(tmp_path, logs, "when", form, "when", early)
    found = times_of(tmp_path, logs, "when", form, "when.day_first", early)
    assert found[0] == EPOCH[0] - (27 * 24 + 5) * 3600 * 10**9


def test_an_ambiguous_number_is_refused_with_both_readings(tmp_path, logs):
    (path := tmp_path / "a.csv").write_text('t,x\n1,"1,234"\n2,"2,500"\n')
    run = imported(path, logs)
    time = {"from": "t", "unit": "s"}
    with pytest.raises(SimlogError, match=r"1,234.*x\.decimal_point.*x\.decimal_comma"):
        run.update(mapping={"time": time, "channels": {"x": "x"}})
    run.update(mapping={"time": time, "channels": {"x": "x.decimal_point", "y": "x.decimal_comma"}})
    assert run.channels(["x", "y"]).row(0)[2:] == (1234, 1.234)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"", "empty"),
        ("a.csv", b"t,v\n", "no rows of numbers"),
        ("a.csv", b"Dear all,\nthe test went well.\n", "no rows of numbers"),
        ("a.csv", bytes(range(256)) * 9, "not a text file"),
        ("a.csv", "t,v\n0,1\n1,2\n".encode("utf-16-le"), "Save it as UTF-8"),
        ("a.csv", "t,°\n0,1\n1,2\n".encode("utf-16-be"), "Save it as UTF-8"),
        ("a.csv", b"t,v\n0,1,2,5\n0,2,2,6\n0,3,2,7\n", "header has 2 fields"),
        ("a.csv", b"t,a,b\n0,1,2\n1,1,2\nt,b,a\n2,2,1\n", "second header"),
        ("a.csv", b"t,a,b\n" + b"0,1,2\n" * 9 + b"time,x,y\n2,2,1\n", "second header"),
        ("a.csv", b"Log\n" + b"1:2/3 4+5\n" * 9, "divided into numbers|no rows of numbers"),
        ("a.xlsx", b"PK\x03\x04 cut", "workbook cannot be read"),
        ("a.parquet", b"PAR1 cut", "Parquet"),
        ("a.csv.gz", gzip.compress(b"t,v\n" + b"1,2\n" * 999)[:12], "no whole line"),
        ("a.csv.gz", gzip.compress(b"t,v\n" + b"1,2\n" * 999)[:-8] + bytes(8), "data is damaged"),
        ("a.ld", b"text", "not a MoTeC log"),
        ("a.mf4", b"text", "not an MDF file"),
    ],
    ids=range(16),
)
def test_what_is_no_table_is_refused(name, content, cause, tmp_path, logs):
    (path := tmp_path / name).write_bytes(content)
    error = import_paths(path, logs).failed[path]
    assert re.search(cause, str(error)) and name in error.problem and error.remedy
    assert not list(logs.glob("*/run.json"))
