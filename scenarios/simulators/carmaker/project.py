"""The files that put a grid into a CarMaker project: TestRuns, roads and a series."""

import re
from collections import abc
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import xxhash

from simlog.logger.importers.carmaker.importer import CAP_NAME, CELL_NAME, without_private_paths
from simlog.logger.importers.carmaker.infofile import InfoFile
from simlog.logger.runs.tag_check import CAPPED_MANEUVERS
from simlog.scenarios.cars import car_names
from simlog.scenarios.grid.cells import Cell, file_stem, spell
from simlog.scenarios.maneuvers import Plan, maneuver_for
from simlog.scenarios.simulators import Parameters
from simlog.scenarios.simulators.builtin.runner import BuiltIn
from simlog.scenarios.simulators.carmaker.tcl import tcl_list
from simlog.scenarios.simulators.carmaker.templates import Template
from simlog.scenarios.simulators.carmaker.testruns import NEW_LAYOUT, OLDEST_VERSION, generate
from simlog.schemas.errors import SimlogError, UsageError

DEFAULT_VEHICLE = "Examples/DemoCar"
FOLDER = "simlog"

Templates = str | Path | Sequence[str | Path] | abc.Mapping[str, str | Path]
"""One TestRun for every cell, or one for each maneuver: a dict, or words like `j-turn=FILE`."""


@dataclass(frozen=True)
class TestRun:
    text: bytes
    vehicle: str
    road: dict[str, bytes]
    """By its path in the project. Empty where the road is embedded or is the user's own."""
    seconds: float = 0.0
    """The simulated time that it should take, or 0 if that is not known."""
    slows_for_corners: bool = False


class TestRuns:
    """Makes each cell's TestRun, from its maneuver's template or else from the maneuver itself.

    With `manual`, a person drives, and must honour any parameter that the template cannot set.
    """

    def __init__(
        self,
        template: Templates | None = None,
        project: Path | None = None,
        vehicle: str | None = None,
        version: int | None = None,
        manual: bool = False,
    ) -> None:
        files = _by_maneuver(template)
        self._templates = {name: Template(file, project) for name, file in files.items()}
        self._vehicle = vehicle
        self._version = NEW_LAYOUT if version is None else version
        self._manual = manual
        self._maneuver: str | None = None
        self._checked: set[tuple[str, ...]] = set()
        if not isinstance(self._version, int) or not OLDEST_VERSION <= self._version < 100:
            raise UsageError(
                f"simlog writes TestRuns for CarMaker {OLDEST_VERSION} and later, not {version}.",
                "Give the major version alone. For an older one, give a --template of your own.",
            )

    def template(self, cell: Parameters) -> Template | None:
        return self._templates.get(_maneuver(cell), self._templates.get(""))

    def validate(self, cell: Parameters) -> None:
        """Refuse a cell with a parameter that would not reach CarMaker."""
        car = str(cell.get("car", "")).lower()
        if car in car_names() or car.endswith(".toml"):
            raise SimlogError(
                f'"{cell["car"]}" is a car of the built-in simulator.',
                f'Name one in CarMaker\'s Data/Vehicle, like car = "{DEFAULT_VEHICLE}".',
            )
        if (template := self.template(cell)) is None:
            if self._manual:
                raise SimlogError(
                    "it has no template, and IPGDriver would drive simlog's own TestRun.",
                    "Give --template a TestRun that is set up for your wheel and pedals.",
                )
            BuiltIn().validate(cell)
            return
        if not self._manual and template is self._templates.get(""):
            self._check_one_maneuver(template, cell)
        names = (template.digest, *cell)
        if names not in self._checked:
            self.make(cell)
            self._checked.add(names)

    def vehicle(self, cell: Parameters) -> str:
        template = self.template(cell)
        own = template.vehicle if template else DEFAULT_VEHICLE
        return spell(cell.get("car") or self._vehicle or own)

    def plan(self, cell: Parameters) -> Plan:
        """Cones and default angles are set for the compact car, whatever CarMaker drives."""
        maneuver = maneuver_for({name: cell[name] for name in cell if name != "car"})
        return maneuver.plan().exportable()

    def make(self, cell: Parameters) -> TestRun:
        vehicle, seconds, slows = self.vehicle(cell), 0.0, False
        if (template := self.template(cell)) is None:
            plan = self.plan(cell)
            words = [f"{name}={without_private_paths(spell(cell[name]))}" for name in sorted(cell)]
            # No `$`, which CarMaker would read as a NamedValue.
            description = [re.sub(r"[$\s]", " ", " ".join(words))]
            road: InfoFile | None
            testrun, road = generate(plan, vehicle, description, self._version)
            seconds, slows = plan.duration, plan.slow_for_corners
        else:
            defaults = {"car": self._vehicle} if self._vehicle else {}
            patched = template.patched({**defaults, **cell})
            testrun, road = patched.testrun, patched.road
            unused = [name for name in patched.unused if name != "maneuver"]
            if unused and not self._manual:
                raise SimlogError(
                    f'{template.path} has no one place for "{unused[0]}", '
                    "so that tag would not be true.",
                    f"Write ${unused[0]}=DEFAULT where its value goes, or take it out of the grid.",
                )
            vehicle = template.vehicle_of(testrun)
        roads = {}
        if road is not None:
            text = bytes(road)
            stem = file_stem({name: cell[name] for name in ("maneuver", "mu") if name in cell})
            name = f"{FOLDER}/{stem}_{xxhash.xxh3_64_hexdigest(text)[:10]}.rd5"
            testrun["Road.FName"], roads[f"Data/Road/{name}"] = name, text
        return TestRun(bytes(testrun), vehicle, roads, seconds, slows)

    def _check_one_maneuver(self, template: Template, cell: Parameters) -> None:
        name = _maneuver(cell)
        self._maneuver = name if self._maneuver is None else self._maneuver
        if name != self._maneuver and template.patched({"maneuver": name}).unused:
            raise SimlogError(
                f'{template.path} is one maneuver, not both "{self._maneuver}" and "{name}".',
                f"Give each its own, like --template {name}=FILE",
            )


def named_values(cell_id: str, tags: Parameters, vehicle: str) -> dict[str, str]:
    """The NamedValues that CarMaker stores in a result, from which an import gets the tags."""
    values = {
        name: without_private_paths(spell(value))
        for name, value in {**tags, "car": vehicle}.items()
    }
    # The prefix keeps an id such as 12345678901e2 from being read as a number.
    return {**{name: text for name, text in values.items() if text}, CELL_NAME: f"cell-{cell_id}"}


class SeriesWriter:
    """A test series with one step for each cell."""

    def __init__(self, testruns: TestRuns, name: str) -> None:
        self.path = f"Data/TestRun/{FOLDER}/{name}.ts"
        self.file = InfoFile()
        self.file.update({"FileIdent": "CarMaker-TestSeries 2", "FileCreator": "simlog"})
        self.file.update({"Description": [], "Step.0": "Settings", "Step.0.Name": "Settings"})
        self._testruns = testruns
        self._steps = 0

    def add(self, cell: Cell) -> dict[str, bytes]:
        """Add a cell's step, and return the files that it needs by their paths in the project."""
        testrun = self._testruns.make(cell.parameters)
        name = f"{FOLDER}/{file_stem(cell)}"
        values = named_values(cell.id, cell.tags, testrun.vehicle)
        if testrun.slows_for_corners and _maneuver(cell) not in CAPPED_MANEUVERS:
            values[CAP_NAME] = "true"
        self._steps += 1
        step = f"Step.{self._steps}"
        self.file.update({step: "TestRun", f"{step}.Name": name})
        for at, parameter in enumerate(values):
            self.file[f"{step}.Param.{at}"] = tcl_list([parameter, "NValue"])
        self.file[f"{step}.Var.0.Name"] = file_stem(cell.tags)
        self.file[f"{step}.Var.0.Param"] = tcl_list(values.values())
        return {f"Data/TestRun/{name}": testrun.text, **testrun.road}


def _maneuver(cell: Parameters) -> str:
    return str(cell.get("maneuver", "")).lower()


def _by_maneuver(given: Templates | None) -> dict[str, str | Path]:
    """Templates by maneuver. The one for all others is named ""."""
    if isinstance(given, abc.Mapping):
        return {name.strip().lower(): file for name, file in given.items()}
    named: dict[str, str | Path] = {}
    if not given:
        return named
    for word in given if isinstance(given, list | tuple) else [given]:
        name, _, file = str(word).partition("=")
        if not file or Path(str(word)).is_file() or re.search(r"[/\\]", name):
            name, file = "", str(word)
        if named.setdefault(name.strip().lower(), file) != file:
            raise UsageError(
                f"there are two templates for {name or 'every maneuver'}.",
                "Say which maneuver each is for, like --template j-turn=FILE",
            )
    return named
