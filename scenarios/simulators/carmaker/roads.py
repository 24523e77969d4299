"""IPGRoad files (`.rd5`): writing a road, and setting the friction of a user's own."""

import itertools
import math
import re

from simlog.logger.importers.carmaker.infofile import InfoFile
from simlog.scenarios.maneuvers.roadway import Piece, Roadway
from simlog.schemas.errors import SimlogError

ROUTE_NAME = "Route"
ROUTE_ID = 7
_NEWEST_ROAD = 13  # Version 15 writes lanes differently, and converts older roads.
# Object ids.
_LINK, _LINE, _SECTION, _LANE, _LANE_PATH, _DRIVEN_PATH = 0, 1, 2, 3, 4, 8
_FROM_REFERENCE_LINE = 100  # The code for a lateral offset that is measured from that line.


def number(value: float) -> str:
    return f"{value + 0.0:.10g}"


def numbers(*values: float) -> str:
    return " ".join(map(number, values))


def road_file(centre: Roadway, version: int) -> InfoFile:
    """One link with one lane, which lies to the right of the link's reference line."""
    road = centre.left_edge()
    ids = itertools.count(_DRIVEN_PATH + 1)
    poses = road.poses()
    xs, ys = [position.real for position, _ in poses], [position.imag for position, _ in poses]
    margin = road.width + max(
        (2 / abs(p.curvature) if p.length * abs(p.curvature) > 2 else p.length)
        for p in (*road.pieces, Piece(10, 1))
        if p.curvature
    )
    lane_path = f"{_LANE_PATH} {_LANE} 2 10 0.1 0.1"
    if version >= 12:
        lane_path += " -1 -1"
    file = InfoFile()
    file.update(
        {
            "FileIdent": f"IPGRoad {min(version, _NEWEST_ROAD)}.0",
            "FileCreator": "simlog",
            "LibVersion": f"{min(version, _NEWEST_ROAD)}.0",
            "Country": "DEU",
            "nLinks": "1",
            "nJunctions": "0",
            "nObjects": "",
            "nRoutes": "1",
            "RoadNetworkLength": number(road.length),
            "BBox": numbers(
                min(xs) - margin, max(xs) + margin, min(ys) - margin, max(ys) + margin, -11, 11
            ),
            "Route.0.Length": number(centre.length),
            "RST.Unit": "kmh",
            "RST": "50 100 -1 30 70 50 -1 -1",
            "PathMode": "-1",
            "Link.0.ID": str(_LINK),
            "Link.0.Node0": _node(*poses[0]),
            "Link.0.Node1": _node(*poses[-1]),
            "Link.0.RST": "Undefined",  # A road of no kind has no speed limit.
            "Link.0.Friction": number(road.friction[0][1]),
            "Link.0.RL.ID": str(_LINE),
        }
    )
    for at, piece in enumerate(road.pieces):
        kind, shape = "Straight", (piece.length, 0.0)
        if curvature := piece.curvature:
            kind = "TurnLeft" if curvature > 0 else "TurnRight"
            shape = 1 / abs(curvature), math.degrees(piece.length * abs(curvature))
        file[f"Link.0.Seg.{at}.ID"] = str(next(ids))
        file[f"Link.0.Seg.{at}.Type"] = kind
        file[f"Link.0.Seg.{at}.Param"] = numbers(*shape, *[0] * 6)
    section = "Link.0.LaneSection.0"
    file.update(
        {
            f"{section}.ID": str(_SECTION),
            f"{section}.Start": "0",
            f"{section}.LaneR.0.ID": str(_LANE),
            f"{section}.LaneR.0": numbers(0, road.width, road.width, 0, 0, 0, 0),
            f"{section}.LaneR.0.ARP": numbers(*itertools.islice(ids, 6)),
            "LanePath.0": lane_path,
            "Route.0.ID": str(ROUTE_ID),
            "Route.0.Name": ROUTE_NAME,
            "Route.0.DrvPath.ID": str(_DRIVEN_PATH),
            "Route.0.DrvPath": [str(_LANE_PATH)],
        }
    )

    def add_object(group: str, at: int, kind: str, *values: float) -> None:
        file[f"RL.{_LINE}.{group}.{at}.ID"] = f"{next(ids)} {_LINE}"
        file[f"RL.{_LINE}.{group}.{at}.Type"] = kind
        file[f"RL.{_LINE}.{group}.{at}.Param"] = numbers(*values)

    for at, gate in enumerate(road.gates):
        flags = (1,) if version >= 13 else (0, 1)
        position = gate.x, 0, gate.y, _FROM_REFERENCE_LINE
        add_object("Marker", at, "DrvPylon", *position, *flags, gate.width)
    stretches = itertools.pairwise([*road.friction[1:], (road.length, 0.0)])
    for at, ((start, mu), (end, _)) in enumerate(stretches):
        across = -road.width, _FROM_REFERENCE_LINE, 0, mu, 0, road.width
        add_object("Bump", at, "Friction", start, 0, end, 0, *across)
    file["nObjects"] = str(next(ids))
    file["MaxUsedObjId"] = file["nObjects"]
    return file


def set_friction(file: InfoFile, mu: float, prefix: str = "") -> None:
    """Set every link's friction. `prefix` is "Road." for a road inside a TestRun."""
    link_key = re.compile(rf"({re.escape(prefix)}Link\.\d+)\.")
    first_keys: dict[str, str] = {}
    for key in file:
        if match := link_key.match(key):
            first_keys.setdefault(match[1], key)
    if not first_keys:
        raise SimlogError(
            f"{file.origin}: no road with links was found, so its friction cannot be set.",
            "Save the road with CarMaker 6 or later, or write $mu=1.0 where its friction is.",
        )
    for link, first in first_keys.items():  # Roads from version 9 on leave the key out.
        file.insert(f"{link}.Friction", number(mu), after=first)


def _node(position: complex, heading: float) -> str:
    return numbers(position.real, position.imag, 0, math.degrees(heading) % 360)
