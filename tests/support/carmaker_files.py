"""The stand-in's own reading of TestRuns and writing of ERG files. It shares no code with
simlog's, and understands CarMaker's files only as far as public examples show them."""

import math
import re
import struct

import numpy as np

from simlog.scenarios.maneuvers import Plan, Steering
from simlog.scenarios.tracks.track import Track

TYPE_NAMES = {
    "f8": "Double",
    "f4": "Float",
    "i8": "LongLong",
    "u8": "ULongLong",
    "i4": "Int",
    "u4": "UInt",
    "i2": "Short",
    "u2": "UShort",
    "i1": "Char",
    "u1": "UChar",
}


def write_erg(path, columns, units=None, named=None, order="<", extra=""):
    """`columns` maps names to arrays, whose types are kept."""
    fields = [(name, order + values.dtype.str[1:]) for name, values in columns.items()]
    kinds = [(name, TYPE_NAMES[kind[1:]]) for name, kind in fields]
    if padding := -np.dtype(fields).itemsize % 8:
        fields.append(("$none$", f"V{padding}"))
        kinds.append(("$none$", f"{padding} Bytes"))
    records = np.zeros(len(next(iter(columns.values()))), fields)
    for name, values in columns.items():
        records[name] = values
    lines = ["#INFOFILE1.1 (UTF-8) - Do not remove this line!", "File.Format = erg"]
    lines += [f"File.ByteOrder = {'Little' if order == '<' else 'Big'}Endian"]
    lines += ["File.DateInSeconds = 1700000000", ""]
    for number, (name, kind) in enumerate(kinds, 1):
        lines += [f"File.At.{number}.Name = {name}", f"File.At.{number}.Type = {kind}"]
        lines += [f"Quantity.{name}.Unit = {units[name]}", ""] if name in (units or {}) else [""]
    lines += [f"NamedValues.Count = {len(named or {})}"]
    for number, (name, value) in enumerate((named or {}).items()):
        lines += [f"NamedValues.{number}.Name = {name}", f"NamedValues.{number}.Value = {value}"]
    header = b"CM-ERG\0\0" + struct.pack(f"{order}BBH4x", 1, order == ">", records.itemsize)
    path.write_bytes(header + records.tobytes())
    path.with_name(f"{path.name}.info").write_text("\n".join([*lines, extra, ""]), "utf-8")
    return path


def read_keys(path, named=None):
    """The one-line entries of an info file, with NamedValues put in."""
    text = re.sub(
        r"\$(\w+)(?:=(\S+))?",
        lambda match: (named or {}).get(match[1], match[2] or match[0]),
        path.read_text("utf-8", "replace"),
    )
    return {key: value.strip() for key, value in re.findall(r"^(\S+) =(.*)$", text, re.M)}


def road_keys(project, keys, named=None):
    if "Road.FName" in keys:
        return read_keys(project / "Data/Road" / keys["Road.FName"], named)
    return {key[5:]: value for key, value in keys.items() if key.startswith("Road.")}


def floats(text):
    return [float(word) for word in text.split()]


def lane_centre(road):
    """Points 0.1 m apart along the route, and the reference line's distance at each."""
    x, y, _, degrees = floats(road["Link.0.Node0"])
    turns, lengths = [], []
    for number in range(sum(bool(re.fullmatch(r"Link.0.Seg.\d+.Type", key)) for key in road)):
        size, angle = floats(road[f"Link.0.Seg.{number}.Param"])[:2]
        side = {"Straight": 0, "TurnLeft": 1, "TurnRight": -1}[road[f"Link.0.Seg.{number}.Type"]]
        turns.append(side * math.radians(angle))
        lengths.append(size * math.radians(angle) if side else size)
    ends = np.cumsum([0, *lengths])
    along = np.linspace(0, ends[-1], round(ends[-1] * 10))
    heading = math.radians(degrees) + np.interp(along, ends, np.cumsum([0, *turns]))
    moves = np.diff(along) * np.exp(0.5j * (heading[1:] + heading[:-1]))
    line = complex(x, y) + np.r_[0, np.cumsum(moves)]
    offset = 0 if "Link.0.LaneSection.0.LaneL.0" in road else lane_width(road) / 2
    return line - 1j * offset * np.exp(1j * heading), along


def lane_width(road):
    return floats(road["Link.0.LaneSection.0.LaneR.0"])[1]


def objects(road, kind):
    """The parameters of every marker or bump of a kind."""
    return [floats(road[key[:-4] + "Param"]) for key, value in road.items() if value == kind]


def steps(keys):
    """Each step's longitudinal words, lateral words, time limit and distance limit."""
    new = "DrivMan.nMan" in keys
    for number in range(int(keys["DrivMan.Man.0.nLongSteps" if new else "DrivMan.nDMan"])):
        step = f"DrivMan.Man.0.LongStep.{number}" if new else f"DrivMan.{number}"
        long = keys[f"{step}.Dyn" if new else f"{step}.LongDyn"]
        lat = keys[f"DrivMan.Man.0.LatStep.{number}.Dyn" if new else f"{step}.LatDyn"]
        limits = (float(keys.get(f"{step}.{limit}Limit") or "inf") for limit in ("Time", "Dist"))
        yield long.split(), lat.split(), *limits


def plan_of(project, testrun, named=None):
    """What a TestRun asks for, as the built-in simulator can drive it."""
    keys = read_keys(project / "Data/TestRun" / testrun, named)
    road = road_keys(project, keys, named)

    def first(*names):
        return next(floats(keys[name])[0] for name in names if name in keys)

    listed = list(steps(keys))
    long = listed[0][0]
    given = long[1:2] if long[0] == "VelControl" else long[3:4]
    cruising = first("Driver.Long.CruisingSpeed", "Driver.Vel.CruisingSpeed")
    speed = (float(given[0]) if given else cruising) / 3.6
    common = {
        "speed": speed,
        "mu": float(road.get("Link.0.Friction", 1)),
        "start_speed": first("DrivMan.Init.Velocity", "DrivMan.Man.Start.Velocity") / 3.6,
        "acceleration": first("Driver.Long.axMax", "Driver.Acc.axMax"),
    }
    if any(lat[0] == "Step" for _, lat, _, _ in listed):
        time, degrees, coast = [0.0], [0.0], None
        for long, lat, seconds, metres in listed:
            start = time[-1]
            coast = start if long[0] == "Manual" and coast is None else coast
            if lat[0] == "Step":
                time.append(start + float(lat[2]) + float(lat[3]))
                degrees.append(float(lat[1]))
            run_up = metres / speed + speed / 2 / common["acceleration"]
            time.append(max(start + min(seconds, run_up), time[-1]))
            degrees.append(degrees[-1])
        return Plan(steering=Steering.from_degrees(time, degrees), coast_from=coast, **common)

    points, along = lane_centre(road)
    start = first("Road.VhclStartPos", "Vehicle.StartPos")
    if gates := objects(road, "DrvPylon"):
        at, side = np.array([(gate[0], gate[2]) for gate in gates]).T
        side += floats(road["Link.0.Node0"])[1]
        points = points.real + 1j * np.interp(along, at, side, 0, 0)
        points.imag = np.convolve(points.imag, np.full(101, 1 / 101), "same")
    driven = np.r_[0, np.cumsum(np.abs(np.diff(points)))]
    points = points[(driven >= start) & (driven <= start + listed[0][3])]
    changes = tuple(
        (float(np.interp(bump[0], along, driven)) - start, bump[7])
        for bump in objects(road, "Friction")
    )
    return Plan(
        path=Track.through(points.real, points.imag, width=24),
        slow_for_corners=first("Driver.Long.ayMax", "Driver.Acc.ayMax") < 20,
        mu_changes=changes,
        **common,
    )
