"""A damaged file gives a run or an error with a remedy, quickly."""

import gzip
import io
import re
from zipfile import ZipFile

import numpy as np
import polars as pl

from simlog import import_paths
from support.fuzzing import fuzz, mutate
from support.tables import jpeg, write_ld, write_tub


def importing(name, beside=()):
    def read(data, folder):
        for other, content in (*beside, (name, data)):
            (folder / other).write_bytes(content)
        import_paths(folder / name, folder / "logs").check()

    return read


def test_text_tables():
    rows = range(12)
    tables = [
        "Drive 3\nVenue,Ring\n\nTime,v,note,acc\ns,km/h,,g\n"
        + "".join(f'{n / 4},{n}.5,"wet, {n}","[1, {n}]"\n' for n in rows),
        "Datum;Zeit;x;y;p\r\n"
        + "".join(f"29.05.2024;13:59:{n:02},5;1.{n:03};{n},5;{n}%\r\n" for n in rows),
        "#Name,Time,Car.v,Car.ay\n#Unit,s,m/s,m/s^2\n" + "".join(f",{n},1,2\n" for n in rows),
        "[header]\ntime\nlatitude\nlongitude\nvelocity kmh\nOil\n[channel units]\nC\n\n"
        "[laptiming]\nStart -673.4 +2689.8 -673.5 +2689.9 Line\n"
        "[column names]\ntime lat long velocity Oil\n[data]\n"
        + "".join(f"1359{n:02}.10 +2689.8{n} -0673.4 +01.5 90 \n" for n in rows),
        "Format,AiM CSV File\nBeacon Markers,1.5,2\nLap 1,1:02.5\n\nTime,GPS Speed,Gear\ns,km/h,\n"
        + "".join(f"{n / 4},{n}.5,{n % 3 or 'N'}\n" for n in rows),
        "[header]\n[laptiming]\nStart -673.4 +2689.83 -673.4 +2689.82\n"
        "[column names]\ntime lat long velocity\n[data]\n"
        + "".join(f"1359{n:02}.10 +2689.8{n % 8} -0673.4 +61.5\n" for n in rows),
        "# End Point: 50.5, -0.7 @ 90.0 deg\n"
        "Time,GPS_Update,Latitude,Longitude,Speed (MPH),Accel X\n"
        + "".join(f"{n},1,50.5,-0.700{n % 9},9,0.{n}\n# Lap {n}: 00:01:0{n}.5\n" for n in rows),
        "This file is created using RaceChrono\nSample Rate,5\n\nlap_number,speed\n,m/s\n,gps\n"
        + "".join(f"{n // 4 or ''},{n}.5\n" for n in rows),
        "%DataLog%\nChannel : Vehicle Speed\n" + "".join(f"10:00:{n:02}.0,{n}\n" for n in rows),
        "t_ns,episode,vx,t_s,simlog_simulated,simlog_marked,simlog_invalid_pit\n"
        + "".join(f"{n}000,0,1.5,{n / 4},1,{n % 2},{n // 9}\n" for n in rows),
        "time,sec,nanosec,v\n" + "".join(f"1359{n:02}.5,7,{n}000,-{n}e-3\n" for n in range(60)),
        "t_ns\twhen\tok\n" + "".join(f"{2**60 + n}\t02/05/2024 1:{n:02}\ttrue\n" for n in rows),
    ]
    originals = [table.encode() for table in tables]
    originals += [tables[0].encode("utf-16"), gzip.compress(originals[1], mtime=0)]
    fuzz(importing("a.csv"), originals, 150)


def test_tables_with_several_time_columns():
    rows = "".join(f"{n / 20},{36 + n}" + f",{n},0.{n}" * (n < 4) + "\n" for n in range(20))
    known = "Format,AiM CSV File\n\nTime,GPS Speed,Time,GPS LonAcc\ns,km/h,s,g\n" + rows
    own = {"from": "GPS LonAcc", "time": {"from": "Time#2", "unit": "ms"}}
    mapping = {"time": {"from": "Time"}, "channels": {"speed": "GPS Speed", "ax": own}}

    def read(data, folder):
        (folder / "a.csv").write_bytes(data)
        for logs, given in (("known", None), ("mapped", mapping)):
            import_paths(folder / "a.csv", folder / logs, given).check().runs[0].channels()

    fuzz(read, [known.encode()], 15)


def test_workbooks_and_test_plans():
    plan = pl.DataFrame({"File": ["a.csv", "b"], "Speed [km/h]": [50.0, 7.5], "Wet": ["yes", None]})
    plan.write_excel(book := io.BytesIO())
    with ZipFile(book) as packed:
        parts = {name: packed.read(name) for name in packed.namelist()}

    def change_a_part(data, rng):
        """A zip file's checksums would hide most other damage."""
        if not data.startswith(b"PK") or rng.random() < 0.2:
            return mutate(data, rng)
        changed = rng.choice([name for name in parts if re.search("sheet|Str|book|style", name)])
        with ZipFile(file := io.BytesIO(), "w") as archive:
            for name, part in parts.items():
                archive.writestr(name, mutate(part, rng) if name == changed else part)
        return file.getvalue()

    def read(data, folder):
        (folder / "a.csv").write_text("t,v\n0,1\n1,2\n")
        (path := folder / ("plan.xlsx" if data.startswith(b"PK") else "plan.csv")).write_bytes(data)
        import_paths(path, folder / "logs")
        import_paths(folder / "a.csv", folder / "logs", tags_from_table=path)

    fuzz(read, [book.getvalue(), plan.write_csv(separator=";").encode()], 30, change=change_a_part)


def test_parquet_tables():
    table = pl.DataFrame({"t": [1.0, 2, 3], "when": ["12:00:01"] * 3, "at": [{"x": 1}] * 3})
    table.write_parquet(file := io.BytesIO(), compression="uncompressed")
    fuzz(importing("a.parquet"), [file.getvalue()], 300)


def test_motec_logs(tmp_path):
    channels = [
        ("Ground Speed", "km/h", 10, np.arange(20, dtype="<i2"), (0, 1, 1, 1)),
        ("Oil Temp", "C", 10, np.full(20, 500, "<i4"), (40, 1, 2, 1)),
        ("G Force Lat", "G", 50, np.full(20, 0.5, "<f4"), (0, 1, 1, 0)),
    ]
    fuzz(importing("a.ld"), [write_ld(tmp_path / "a.ld", channels).read_bytes()], 100)

    def with_markers(data, folder):
        (folder / "a.ldx").write_bytes(data)
        (folder / "a.ld").write_bytes((tmp_path / "a.ld").read_bytes())
        import_paths(folder / "a.ld", folder / "logs").check()

    markers = "".join(f'<Marker ClassName="BCN" Time="{n}.5e+05"/>' for n in (2, 9))
    fuzz(with_markers, [f'<?xml version="1.0"?><LDXFile>{markers}</LDXFile>'.encode()], 30)


def test_old_donkey_records():
    record = b'{"cam/image_array": "1.jpg", "user/angle": 0.5, "timestamp": "2018-05-01 10:00:0%d"}'
    beside = [("record_1.json", record % 1), ("1.jpg", jpeg(9)), ("exclude.json", b"[3]")]
    fuzz(importing("record_2.json", beside), [record % 2], 50)


def test_donkey_catalogs(tmp_path):
    more = {"user/mode": "user", "user/throttle": 0.5, "imu": [1, 2.5], "pos": {"x": 1}}
    tub = write_tub(tmp_path / "tub", 4, lambda n: more)
    beside = [(file.name, file.read_bytes()) for file in tub.rglob("*.*")]
    fuzz(importing("catalog_0.catalog", beside), [(tub / "catalog_0.catalog").read_bytes()], 100)


def test_udacity_logs():
    names = (f"IMG/center_2020_05_09_22_17_06_{n}00.jpg" for n in range(6))
    log = "".join(f"{name},{name},{name},-0.1,1,0,30.2\n" for name in names)
    fuzz(importing("driving_log.csv"), [log.encode()], 30)
