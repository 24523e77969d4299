"""The channels that a column's name may stand for. Names only propose; the data decide."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from simlog.logger.importers.drafts.words import Words, meanings_of, read_name
from simlog.schemas.channels import CHANNELS, CONTROLS
from simlog.schemas.headers import is_unit, split_header
from simlog.schemas.units import COMMON, converts

VAGUE = 1.0
"""The doubt of a name that could well mean something else, such as `phi` or `Drive Speed`."""
_UNKNOWN_WORD, _SECONDARY, _NUMBERED, _BY_STREAM, _NOT_STANDARD = VAGUE, 0.3, 0.2, 0.1, 0.05
_AT_THE_CENTRE, _LABEL, _LETTER, _BY_UNIT = 0.4, 0.5, 0.6, 0.3
_MAX_UNKNOWN_WORDS, _MIN_LABELLED_QUANTITIES = 3, 2


def _along(quantity: str, axes: str) -> str:
    return f"{quantity} {axes} linear? car?"


def _about(angle: str, axis: str, symbol: str) -> str:
    return (
        f"{angle} rate|vel|gyro|omega angular? angle? gyro? car? {axis}?, "
        f"gyro {axis} rate? vel? angular? car?, angular|omega|angle {axis} vel|rate omega? car?, "
        f"omega|rate {axis} car?, {symbol} rate, angular {axis}, ~g {axis}, ~{angle}"
    )


def _wheel(place: str) -> str:
    return f"{place} wheel|road vel? angular? rate? omega?, {place} vel|omega car?"


# The meanings that a name must have: `a|b` is either, `a?` may be absent, and `~` marks a vague
# rule. A key with a dot is one of several columns that are combined into a channel.
_RULES = {
    "ax": _along("acc|g g?", "x|long|forward|longitude") + ", forward, ~acc g? car? linear?",
    "ay": _along("acc|g g?", "y|lat|sideways|side|latitude") + ", sideways, ~acc left",
    "az": _along("acc|g g?", "z|vertical"),
    "vx": _along("vel", "x|long|forward|front|longitude") + ", linear x, ~vel x world, ~x rate",
    "vy": _along("vel", "y|lat|sideways") + ", linear y, ~vel y world, ~vel left, ~y rate",
    "vz": _along("vel", "z|vertical") + ", linear z, ~vel z world",
    "speed": "vel car? linear? size? input?, wheel vel car, ~wheel vel front? rear?",
    "speed.east": "vel east",
    "speed.north": "vel north",
    "x": "x|east pos? world? car?",
    "y": "y|north pos? world? car?",
    "z": "z pos? world? car?",
    "latitude": "latitude|lat pos? car? world?, latitude y pos?",
    "longitude": "longitude|long pos? car? world?, longitude x pos?",
    "altitude": "altitude height? pos? world?, ~height pos?",
    "roll": "roll angle? car? pos?, ~phi, ~angle x",
    "pitch": "pitch angle? car? pos?, ~theta, ~angle y",
    "yaw": "yaw|psi angle? car? pos? heading? world? north?, ~heading angle? car? pos? world?, "
    "~phi|theta pos? car?, ~angle z",
    "course": "course|heading angle? car? pos?, ~track angle?, ~north angle, ~centre",
    "roll_rate": _about("roll", "x", "phi"),
    "pitch_rate": _about("pitch", "y", "theta"),
    "yaw_rate": _about("yaw", "z", "psi|heading")
    + ", gyro|omega vertical, angular|angle rate|vel vertical, turn rate z?, "
    "~gyro|omega|r, ~angular vel|rate, ~phi|theta rate",
    "sideslip": "sideslip angle? car?, side slip angle? car?, slip angle car?, "
    "slip centre|car, ~side angle, ~slip",
    "steering_wheel_angle": "steer|delta hand|wheel wheel? angle? pos? turn? car?, "
    "steer angle? pos? car?, hand wheel angle?, steer hand delta, ~acc steer wheel?",
    "road_wheel_angle": "steer angle? pos? car?, delta front? road? wheel? steer? angle?, "
    "road|front wheel? steer? angle, road|front wheel? steer, wheel angle, ~steer wheel angle",
    "road_wheel_angle.left": "delta|steer left front? wheel? angle?, wheel angle front left",
    "road_wheel_angle.right": "delta|steer right|r front? wheel? angle?, wheel angle front right",
    "steering_input": "steer input? pos?, ~steer angle",
    "throttle": "throttle r? pedal? pos? input? car?, acc pedal pos? input?, ~pedal pos?, ~acc pos",
    "brake": "brake pedal? pos? input? car?",
    "gear": "gear pos? car?",
    "wheel_speed_fl": _wheel("front left"),
    "wheel_speed_fr": _wheel("front right"),
    "wheel_speed_rl": _wheel("rear left"),
    "wheel_speed_rr": _wheel("rear right"),
    "mu": "mu road?",
    "lap": "lap",
}
_AXES = {
    *("x", "y", "z", "long", "lat", "forward", "sideways", "vertical", "east", "north"),
    *("latitude", "longitude", "roll", "pitch", "yaw", "front", "rear", "left", "right"),
}
_QUANTITIES = {"m/s^2": "acc", "m/s": "vel", "rad/s": "omega"}
_SYMBOLS, _MAX_ABBREVIATION = frozenset("agvr"), 3
_TIME = re.compile(
    r"(^|[^a-z])(t|ts|seconds|secs?|millis|micros|zeit|uhrzeit|date|datum|utc|epoch|elapsed|temps"
    r"|tiempo|tempo|tid|tijd|czas|clock|i?tow)([^a-z]|$)|time|stamp|время|时间|時間|時刻|시간"
    r"|^[mun]s$",
    re.I,
)
_REPEAT = re.compile(r"#\d+$")
_OBD_SENSOR = re.compile(r"(?<=[Pp]osition)[ _][B-F](?![A-Za-z])")  # Pedal Position D
_MESSAGE = re.compile(r"^[A-Z]{2,3}\d_")  # As in BR5_Giergeschw, where BR is no wheel
_OTHER_TIME = re.compile(r"best|last|left|sector|week|delta|since|lap|predict", re.I)


class Match(NamedTuple):
    channel: str
    doubt: float
    unit: str | None
    """The unit that the name itself gives, as `speed_kph` does."""
    sensor: tuple[str, ...]
    """The name's words without its axis, which the columns of one sensor share."""


def _index() -> dict[frozenset[str], dict[str, float]]:
    index: dict[frozenset[str], dict[str, float]] = {}
    for channel, rules in _RULES.items():
        for rule in rules.split(", "):
            terms = (term.replace("?", "|").split("|") for term in rule.lstrip("~").split())
            for meanings in product(*terms):
                doubts = index.setdefault(frozenset(meanings) - {""}, {})
                doubts.setdefault(channel, VAGUE * rule.startswith("~"))
    return index


_BY_MEANINGS = _index()


@lru_cache(maxsize=4096)
def matches(
    column: str, stream: str = "", labels: frozenset[str] = frozenset()
) -> tuple[Match, ...]:
    """The channels that a column is named like. Its stream's name may complete it, as in
    `WHEEL_SPEEDS:FL`, or show that it is not the car's, as in `/radar/objects:speed`.

    `labels` are unknown words that name a source, as `source_labels` finds them."""
    name, unit = split_header(_REPEAT.sub("", column := _OBD_SENSOR.sub(" 1", column)))
    own, around = read_name(name if unit and is_unit(unit) else column), read_name(stream)
    unknown = tuple(word for word in own.unknown if word not in labels)
    doubt = _NOT_STANDARD + _LABEL * (unknown != own.unknown)
    found = _matching(own := own._replace(unknown=unknown), doubt)
    if not found:
        both = read_name(f"{stream.rpartition('/')[2]} {column}")
        found = _matching(both._replace(unknown=own.unknown), _BY_STREAM) if stream else []
        found = found or _matching(read_name(f"{stream} {column}"), _BY_STREAM)
        found = [m for m in found if "command" not in around.meanings or m.channel in CONTROLS]
        found = found or _matching(_without_letters(own), doubt + _LETTER)
        if not found and _MESSAGE.match(column):
            found = [m._replace(doubt=m.doubt + _LABEL) for m in matches(_MESSAGE.sub("", column))]
    elif around.meanings & {"foreign", "command"}:
        found = [match._replace(doubt=match.doubt + VAGUE) for match in found]
    if (standard := name.strip().lower()) in CHANNELS:
        found = [m._replace(doubt=m.doubt - _NOT_STANDARD * (m.channel == standard)) for m in found]
    return tuple(found)


def matches_by_unit(column: str, unit: str | None) -> list[Match]:
    """Where a name gives only a direction or a wheel, as in `Lateral [g]` and `Yaw [deg/s]`, its
    unit gives the quantity."""
    name = read_name(split_header(column)[0] or column)
    unit = unit or name.unit
    if not (unit and name.meanings and name.meanings <= _AXES):
        return []
    common = [si for si, others in COMMON.items() if unit in (si, *others)]  # Without loading pint
    fitting = common or [si for si in _QUANTITIES if converts(unit, si)]
    quantity = {_QUANTITIES[si] for si in fitting if si in _QUANTITIES}
    named = name._replace(meanings=name.meanings | quantity, words=(*name.words, *quantity))
    return _matching(named, _BY_UNIT) if quantity else []


def _without_letters(name: Words) -> Words:
    """Beside a whole word, a letter may be a mere prefix or suffix: `rBrake`, `Acceleration Xv`."""
    words = tuple(w for w in name.words if w not in _SYMBOLS)
    if not any(len(word) > _MAX_ABBREVIATION and meanings_of(word) for word in words):
        return name
    meanings = frozenset(meaning for word in words for meaning in meanings_of(word))
    return name._replace(meanings=meanings, words=words)


def source_labels(columns: Iterable[str]) -> frozenset[str]:
    """The unknown words that columns of several quantities share, as in `Vx_SM` and `Ax_SM`."""
    quantities: dict[str, set[str]] = {}
    for column in columns:
        if found := [match for match in matches(column) if match.channel in CHANNELS]:
            for word in read_name(column).unknown:
                quantities.setdefault(word, set()).add(CHANNELS[found[0].channel].unit)
    return frozenset(w for w, units in quantities.items() if len(units) >= _MIN_LABELLED_QUANTITIES)


def _matching(name: Words, doubt: float) -> list[Match]:
    if "other" in name.meanings or (unknown := len(name.unknown)) > _MAX_UNKNOWN_WORDS:
        return []
    doubt += _UNKNOWN_WORD * min(unknown, 1 + unknown / _MAX_UNKNOWN_WORDS)
    doubt += _SECONDARY * len(name.meanings & {"secondary", "command"}) + _NUMBERED * name.numbered
    doubt += VAGUE * ("d" in name.words and not name.unit)  # `dpsi` may be a difference.
    sensor = tuple(word for word in name.words if _AXES.isdisjoint(meanings_of(word)))
    doubt -= _AT_THE_CENTRE * ("centre" in name.meanings)
    meanings = name.meanings - {"secondary", "command"}
    if not meanings and name.unit in ("km/h", "mph"):
        meanings = frozenset(["vel"])
    if "imu" in name.words and "linear" in meanings and "vel" not in meanings:
        meanings |= {"acc"}  # A twist's `linear` is a velocity.
    channels = _BY_MEANINGS.get(meanings) or _BY_MEANINGS.get(meanings - {"centre"}, {})
    return [
        Match(channel, doubt + vagueness, name.unit, sensor)
        for channel, vagueness in channels.items()
        if "command" not in name.meanings or channel in CONTROLS
    ]


def channel_columns(columns: Iterable[str]) -> dict[str, list[str]]:
    """For each channel, the columns that are clearly named like it, the plainest name first."""
    found: dict[str, list[str]] = {}
    named = ((match, column) for column in columns for match in matches(column))
    for match, column in sorted(named, key=lambda pair: pair[0].doubt):
        if match.doubt < VAGUE and match.channel in CHANNELS:
            found.setdefault(match.channel, []).append(column)
    return found


def time_columns(columns: Iterable[str]) -> list[str]:
    """The columns that are named like a time, the likeliest first."""
    named = [column for column in columns if _TIME.search(split_header(column)[0])]
    return sorted(named, key=lambda c: ("+" not in c, bool(_OTHER_TIME.search(c))))
