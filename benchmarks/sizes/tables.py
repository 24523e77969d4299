"""Importing each kind of log, merging, and exporting runs and scenarios."""

import io
import json
import shutil

import numpy as np
import openpyxl
import polars as pl
from asammdf import MDF, Signal
from measuring import command, sizes
from PIL import Image

from support.carmaker_files import write_erg
from support.tables import write_ld

HOURS = {"small": 0.01, "usual": 0.8, "large": 8}
SHEET_ROWS = {"small": 500, "usual": 5_000, "large": 50_000}
COLUMNS = {"small": 200, "usual": 2_000, "large": 20_000}
FILES = {"small": 10, "usual": 1_000, "large": 10_000}
FRAMES = {"small": 100, "usual": 10_000, "large": 100_000}
FRICTIONS = {"small": 1, "usual": 20, "large": 200}
MAPPED = {"speed": "m/s", "yaw_rate": "rad/s", "ay": "m/s^2", "ax": "m/s^2"}
IMPORT = "`import` / `import_paths`"


def drive(hours):
    """Time and 15 signals at 100 Hz. The first four obey physics and never repeat themselves."""
    random, t = np.random.default_rng(0), np.arange(round(hours * 360_000)) / 100
    knots = np.arange(0, t[-1] + 2)
    speed, turn = 20 + 5 * np.sin(t / 9), np.interp(t, knots, random.normal(0, 0.08, len(knots)))
    signals = dict(zip(MAPPED, (speed, turn, speed * turn, 5 / 9 * np.cos(t / 9)), strict=True))
    signals |= {f"analog{n}": np.sin(t / (n + 1)) for n in range(11)}
    noisy = {name: (v + random.normal(0, 0.002, len(t))).round(4) for name, v in signals.items()}
    return pl.DataFrame({"time": t, **noisy})


def write_mapping(path, time):
    lines = [f'{name} = {{ from = "{name}", unit = "{unit}" }}' for name, unit in MAPPED.items()]
    path.write_text("\n".join([time, "[channels]", *lines]))
    return path


def long_logs(folder, table):
    """Each format's name, its file and what its mapping says of time."""
    t, signals = table["time"].to_numpy(), table.drop("time")
    seconds = '[time]\nfrom = "time"\nunit = "s"'
    stamps = (pl.col("time") * 1000).round().cast(pl.Int64) + 1_716_990_000_000
    dated = table.with_columns(stamps.cast(pl.Datetime("ms")).dt.to_string("%d.%m.%Y %T%.3f"))
    dated.write_csv(path := folder / "dated.csv", separator=";", decimal_comma=True)
    yield "CSV with dates and decimal commas", path, '[time]\nfrom = "time"'
    table.write_parquet(path := folder / "drive.parquet", compression="lz4")
    yield "Parquet", path, seconds
    with MDF() as file:
        file.append([Signal(each.to_numpy(), t, name=each.name) for each in signals])
        file.save(path := folder / "drive.mf4")
    yield "MDF", path, ""
    floats = {each.name: each.to_numpy().astype("<f4") for each in signals}
    channels = [(name, "", 100, values, (0, 1, 1, 0)) for name, values in floats.items()]
    yield "MoTeC", write_ld(folder / "drive.ld", channels), ""
    yield "CarMaker ERG", write_erg(folder / "drive.erg", {"Time": t, **floats}), ""


def one_drive(folder, hours):
    table, logs, given = drive(hours), ("--logs", folder / "logs"), f"{hours:g} h"
    for name, path, time in long_logs(folder, table):
        mapping = write_mapping(folder / "mapping.toml", time)
        yield f"{IMPORT}: {name}", given, command("import", path, "--mapping", mapping, *logs)
        shutil.rmtree(folder / "logs")
        path.unlink()

    bus, imu = folder / "bus.csv", folder / "imu.csv"
    table.write_csv(bus)
    table[::2].select((pl.col("time") + 12.5).alias("time [s]"), "yaw_rate").write_csv(imu)
    mapping = ("--mapping", write_mapping(folder / "bus.toml", '[time]\nfrom = "time"\nunit = "s"'))
    merged = command("import", "--merge", bus, imu, *mapping, "--logs", folder / "merged")
    yield "`import --merge` / `merge_paths`: two files", given, merged
    yield f"{IMPORT}: CSV, 16 columns at 100 Hz", given, command("import", bus, *mapping, *logs)
    for ending, *options in [
        (".parquet",),
        (".csv",),
        (".parquet", "--rate", "20"),
        (".parquet", "--stream", "table"),
        (".csv", "--stream", "table"),
    ]:
        used = command("export", "last", "--out", folder / f"out{ending}", *options, *logs)
        yield f"`export` / `export_run`: `{' '.join([ending, *options[:1]])}`", given, used
        (folder / f"out{ending}").unlink()


def odd_tables(folder, size):
    logs, table = ("--logs", folder / "logs"), drive(SHEET_ROWS[size] / 360_000)
    sheet = (book := openpyxl.Workbook(write_only=True)).create_sheet()
    for row in (table.columns, *table.iter_rows()):
        sheet.append(row)
    book.save(path := folder / "drive.xlsx")
    yield f"{IMPORT}: a workbook", f"{len(table):,} rows", command("import", path, *logs)

    cells = np.random.default_rng(0).random((500, COLUMNS[size])).round(3)
    pl.DataFrame(cells).write_csv(path := folder / "wide.csv")
    given = f"{COLUMNS[size]:,} columns"
    yield f"{IMPORT}: a wide CSV of 500 rows", given, command("import", path, *logs)

    (many := folder / "many").mkdir()
    for number in range(FILES[size]):
        table.slice(number, 50).select("time", *MAPPED).write_csv(many / f"{number}.csv")
    given = f"{FILES[size]:,} files"
    yield f"{IMPORT}: a folder of small CSV files", given, command("import", many, *logs)


def picture_folders(folder, count):
    """A Udacity drive and a Donkey tub that share their pictures, of 160x120."""
    shades = np.random.default_rng(0).integers(0, 255, (6, 8, 3), np.uint8)
    Image.fromarray(shades).resize((160, 120)).save(picture := io.BytesIO(), "JPEG")
    udacity, tub, given = folder / "udacity", folder / "tub", f"{count:,} frames"
    (udacity / "IMG").mkdir(parents=True)
    stamps = pl.Series(1_589_000_000_000 + 50 * np.arange(count)).cast(pl.Datetime("ms"))
    names = stamps.dt.to_string("center_%Y_%m_%d_%H_%M_%S_%3f.jpg").to_list()
    for name in names:
        (udacity / "IMG" / name).write_bytes(picture.getvalue() + name.encode())
    steering = np.sin(np.arange(count) / 30).round(4).tolist()
    lines = (
        f"C:\\IMG\\{n},l.jpg,r.jpg,{s},0.5,0,20\n" for n, s in zip(names, steering, strict=True)
    )
    (udacity / "driving_log.csv").write_text("".join(lines))
    tub.mkdir()
    (tub / "images").symlink_to(udacity / "IMG")
    (tub / "manifest.json").write_text('{"deleted_indexes": []}\n')
    for first in range(0, count, 1000):
        with (tub / f"catalog_{first // 1000}.catalog").open("w") as catalog:
            for n in range(first, min(count, first + 1000)):
                record = {"_index": n, "_timestamp_ms": 50 * n, "cam/image_array": names[n]}
                print(json.dumps(record | {"user/angle": steering[n]}), file=catalog)
    logs = ("--logs", folder / "logs")
    yield f"{IMPORT}: Udacity", given, command("import", udacity, *logs)
    yield f"{IMPORT}: Donkey Car", given, command("import", tub, *logs)
    used = command("export", "last", "--out", folder / "frames.parquet", *logs)
    yield "`export` / `export_run`: `.parquet` with pictures", given, used


def scenarios(folder, frictions):
    vary = {
        "maneuver": ["j-turn", "slalom-18", "slalom-36", "fishhook"],
        "mu": np.linspace(0.4, 1, frictions).round(4).tolist(),
        "speed_kph": [30, 40, 50, 60, 70],
    }
    (grid := folder / "grid.toml").write_text(
        "\n".join(["[vary]", *(f"{name} = {json.dumps(values)}" for name, values in vary.items())])
    )
    for to in ("carmaker", "openscenario"):
        used = command("scenarios", "export", grid, "--to", to, "--out", folder / to)
        yield f"`scenarios export` / `export_scenarios`: {to}", f"{20 * frictions:,} cells", used


def measure(folder, size):
    jobs = {one_drive: HOURS[size], odd_tables: size, picture_folders: FRAMES[size]}
    for job, amount in (jobs | {scenarios: FRICTIONS[size]}).items():
        (place := folder / job.__name__).mkdir()
        yield from job(place, amount)
        shutil.rmtree(place)


if __name__ == "__main__":
    sizes(measure)
