"""A user's own TestRun as the template for a grid's cells. Only what a cell sets is changed."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import xxhash

from simlog.logger.importers.carmaker.infofile import InfoFile
from simlog.scenarios.grid.cells import spell
from simlog.scenarios.simulators.carmaker.roads import number, set_friction
from simlog.schemas.errors import SimlogError
from simlog.schemas.tags import TagValue, tag_value

# `$name` or `$name=default`.
_PLACEHOLDER = re.compile(r"\$([A-Za-z_]\w*)(?:=(\S*))?")
_LONGITUDINAL = re.compile(r"DrivMan\.(\d+\.LongDyn|Man\.\d+\.LongStep\.\d+\.Dyn)")
_LATERAL = re.compile(r"DrivMan\.(\d+\.LatDyn|Man\.\d+\.LatStep\.\d+\.Dyn)")
# For each kind of step, the indices of the words that hold its speed or its angle.
_SPEED_WORDS = {"Driver": [3], "VelControl": [1]}
_ANGLE_WORDS = {"Step": [1], "Sinus": [1], "SinusSweep": [1, 2]}
_CRUISING = ("Driver.Long.CruisingSpeed", "Driver.Vel.CruisingSpeed")
_START_SPEED = ("DrivMan.Init.Velocity", "DrivMan.Man.Start.Velocity")

_Place = tuple[str, int]
"""A key, and the index of a word in its value."""


class Template:
    """`source` is a file, or a TestRun's name in `project`."""

    def __init__(self, source: str | Path, project: Path | None = None) -> None:
        places = [Path(source), *([project / "Data/TestRun" / source] if project else [])]
        self.path = next((place for place in places if place.is_file()), places[-1])
        self.testrun = InfoFile.read(self.path)
        if not (kind := self.testrun.text("FileIdent")).startswith("CarMaker-TestRun"):
            raise SimlogError(
                f'{self.path}: this is "{kind}", not a TestRun.', "Give a file from Data/TestRun."
            )
        self.road_name = self.testrun.text("Road.FName")
        self.road = self._find_road(project)
        self.digest = xxhash.xxh3_128_hexdigest(bytes(self.testrun) + bytes(self.road or b""))
        self.vehicle = self.vehicle_of(self.testrun)

    @staticmethod
    def vehicle_of(testrun: InfoFile) -> str:
        return _with_defaults(testrun.text("Vehicle"))

    def patched(self, parameters: Mapping[str, TagValue]) -> "Patched":
        return Patched(self, parameters)

    def _find_road(self, project: Path | None) -> InfoFile | None:
        if not self.road_name:
            return None
        above = [up.parent for up in self.path.resolve().parents if up.name == "Data"]
        projects = [*([project] if project else []), *above[:1]]
        folders = [folder for top in projects for folder in (top / "Data/Road", top)]
        name = _with_defaults(self.road_name)
        paths = [folder / name.replace("\\", "/") for folder in (*folders, self.path.parent)]
        found = next((path for path in paths if path.is_file()), None)
        # Any other kind of road, such as OpenDRIVE, is left for CarMaker to read.
        return InfoFile.read(found) if found and found.suffix.lower() == ".rd5" else None


class Patched:
    """A copy of a template, with a cell's parameters set. `unused` are those it has no place for.

    `road` is None unless it had to change.
    """

    def __init__(self, template: Template, parameters: Mapping[str, TagValue]) -> None:
        self.testrun = template.testrun.copy()
        self.road = None if template.road is None else template.road.copy()
        values = {name.lower(): spell(value) for name, value in parameters.items()}
        used = self._fill(values)
        pending = values.keys() - used
        if "speed_kph" in pending and self._set_speed(_number("speed_kph", parameters)):
            used.add("speed_kph")
        if "steer_deg" in pending:
            angles = list(_places(self.testrun, _LATERAL, _ANGLE_WORDS))
            if self._set(angles, [], _number("steer_deg", parameters)):
                used.add("steer_deg")
        if "mu" in pending:
            self._set_friction(template, _number("mu", parameters))
        if "car" in pending:
            self.testrun["Vehicle"] = values["car"]
        self.unused = [name for name in values if name not in {*used, "mu", "car"}]
        if bytes(self.road or b"") == bytes(template.road or b""):
            self.road = None
        elif self.testrun.text("Road.FName") != template.road_name:
            raise SimlogError(
                f"{template.path}: a cell cannot both choose the road and change it.",
                "Give each road a template and a grid of its own.",
            )

    def _fill(self, values: Mapping[str, str]) -> set[str]:
        """Put values in place of their placeholders, and return the names that had one."""
        used = set()

        def filled(match: re.Match[str]) -> str:
            if (name := match[1].lower()) not in values:
                return match[0]
            used.add(name)
            return values[name]

        for file in filter(None, (self.testrun, self.road)):
            for key in file.keys_containing("$"):
                if isinstance(value := file[key], str):
                    file[key] = _PLACEHOLDER.sub(filled, value)
                elif key != "Description":
                    file[key] = [_PLACEHOLDER.sub(filled, line) for line in value]
        return used

    def _set_speed(self, speed: float) -> bool:
        testrun = self.testrun
        steps = list(_places(testrun, _LONGITUDINAL, _SPEED_WORDS))
        cruising = [(key, 0) for key in _CRUISING if testrun.text(key)]
        driven = any(
            _LONGITUDINAL.fullmatch(key) and testrun.text(key).startswith("Driver")
            for key in testrun
        )
        targets = steps or (cruising if driven else [])
        start = [(key, 0) for key in _START_SPEED if testrun.text(key)]
        if not self._set(targets, start, speed):
            return False
        for key, _ in cruising:  # It caps the speed of every step that IPGDriver drives.
            limit = tag_value(testrun.text(key))
            if not isinstance(limit, str) and limit < speed:
                testrun[key] = number(speed)
        return True

    def _set(self, targets: list[_Place], followers: list[_Place], value: float) -> bool:
        """Replace the one quantity that stands at `targets`, as a placeholder or as a number.

        Zeros stay, and so does a sign. Where there are several quantities, nothing is changed.
        """
        words = {(key, at): self.testrun.text(key).split()[at] for key, at in targets + followers}
        magnitudes = {place: _magnitude(word) for place, word in words.items()}
        distinct = {magnitudes[place] for place in targets} - {0.0}
        if len(distinct) != 1 or any(_is_formula(words[place]) for place in targets):
            return False
        (magnitude,) = distinct
        first = next(words[place] for place in targets if magnitudes[place] == magnitude)
        # The first number takes the parameter's sign, and the others keep their relative sign.
        flipped = first.startswith("-") and not isinstance(magnitude, str)
        for (key, index), word in words.items():
            if magnitudes[key, index] == magnitude:
                parts = self.testrun.text(key).split()
                parts[index] = number(-value if word.startswith("-") != flipped else value)
                self.testrun[key] = " ".join(parts)
        if isinstance(magnitude, str):
            self._fill({magnitude: number(value)})
        return True

    def _set_friction(self, template: Template, mu: float) -> None:
        if self.road is not None:
            set_friction(self.road, mu)
        elif not template.road_name:
            set_friction(self.testrun, mu, "Road.")
        else:
            raise SimlogError(
                f"{template.path}: mu cannot be set, because its road {template.road_name} is not "
                "an .rd5 file in the project.",
                "Save the road in the project's Data/Road, or beside the template, by that name.",
            )


def _with_defaults(text: str) -> str:
    return _PLACEHOLDER.sub(lambda match: match[2] or match[0], text)


def _places(testrun: InfoFile, keys: re.Pattern[str], at: dict[str, list[int]]) -> Iterator[_Place]:
    for key in filter(keys.fullmatch, testrun):
        words = testrun.text(key).split()
        mode = testrun.text(f"{key.rpartition('.')[0]}.SteerMode") if keys is _LATERAL else ""
        if words and mode in ("", "Angle"):  # In another mode, the amplitude is a torque.
            yield from ((key, index) for index in at.get(words[0], ()) if index < len(words))


def _magnitude(word: str) -> float | str:
    """A number without its sign, or a placeholder's name."""
    if match := _PLACEHOLDER.fullmatch(word.lstrip("+-")):
        return match[1].lower()
    try:
        return abs(float(word))
    except ValueError:
        return word


def _is_formula(word: str) -> bool:
    return _magnitude(word) == word


def _number(name: str, parameters: Mapping[str, TagValue]) -> float:
    if isinstance(value := parameters[name], str | bool):
        raise SimlogError(f"{name} is {value!r}, not a number.", "Correct it in the grid.")
    return value
