"""Error hints for common synonyms of simlog's maneuver and parameter names.

Synonyms are not accepted, since a tag has one spelling: a dataset's classes would split.
"""

import re
from collections.abc import Collection

from simlog.schemas.errors import suggest

_MANEUVERS = {
    r"slalom": '"slalom-18" or "slalom-36", for cones 18 or 36 m apart',
    r"(iso)?(double)?lanechange|dlc|iso3888": (
        '"iso-3888-1" for one double lane change, "iso-3888-2" for the moose test, '
        'or "lane-change" for three in a row'
    ),
    r"(moose|elk)(test)?|obstacleavoidance": '"iso-3888-2"',
    r"skidpad|constantradius|(steadystate)?cornering|iso4138": '"steady-circle"',
    r"(hot)?laps?|circuit|race": '"race-track"',
    r"chirp|sweptsine|frequency(response|sweep)": '"sine-sweep"',
    r"swd|fmvss126": '"sine-with-dwell"',
    r"step|steerstep|iso7401": '"step-steer"',
}
_PARAMETERS = {
    "mu": r"(road)?(friction|grip)(coefficient)?|\N{GREEK SMALL LETTER MU}",
    "speed_kph": r"(v|vx|velocity)(kph|kmh)?",
    "steer_deg": r"(steering(wheel)?)?angle(deg)?|amplitude(deg)?|swa",
    "car": r"vehicle",
}


def suggest_maneuver(name: str, known: Collection[str]) -> str:
    for pattern, advice in _MANEUVERS.items():
        if re.fullmatch(pattern, _letters(name)):
            return f"Write maneuver = {advice}."
    return f"{suggest(name, known)} Load your own with --plugin FILE.py"


def suggest_parameter(name: str, known: Collection[str]) -> str:
    for parameter, pattern in _PARAMETERS.items():
        if parameter in known and re.fullmatch(pattern, _letters(name)):
            return f'Did you mean "{parameter}"?'
    nearest, listed = suggest(name, known), suggest("", known)
    return listed if nearest == listed else f"{nearest} {listed}"


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
