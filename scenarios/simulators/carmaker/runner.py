"""CarMaker as a sweep's simulator."""

import math
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xxhash

from simlog.logger.fs.outputs import output_files, write_files
from simlog.logger.importers.carmaker.erg import Erg
from simlog.logger.importers.carmaker.importer import (
    SOURCE,
    SPEED_TOLERANCE,
    without_private_paths,
    write_result,
)
from simlog.logger.importers.carmaker.quantities import TIME
from simlog.logger.runs.inputs import Input
from simlog.logger.runs.staged import StagedRun
from simlog.logger.signals.fields import to_floats
from simlog.scenarios.grid.cells import file_stem, spell
from simlog.scenarios.simulators import Parameters, Simulator, SimulatorLostError, copy_run
from simlog.scenarios.simulators.carmaker.control import ANSWER_S, SimulationControl
from simlog.scenarios.simulators.carmaker.port import DEFAULT_PORT
from simlog.scenarios.simulators.carmaker.project import (
    FOLDER,
    Templates,
    TestRuns,
    named_values,
)
from simlog.scenarios.simulators.carmaker.vehicles import vehicle_input
from simlog.schemas.errors import SimlogError, UsageError
from simlog.schemas.mapping import MappingLike, load_mapping

if TYPE_CHECKING:
    from simlog.logger.bridges.ros2.recorder import Ros2Recorder
    from simlog.logger.runs.run import Run

TIMEOUT_S = 600.0
_DRAIN_S = 0.3  # For the last messages to arrive.
_TIME_SHARE, _IDLE_S = 0.05, 1.0  # By so much a recording's length may miss the simulation's.
_SPUN_RAD, _ROLLED_OVER_RAD, _MOVING_M_S = math.radians(45), math.radians(60), 2.0


class CarMaker(Simulator):
    """Drives a running CarMaker through its command port.

    Results come from ERG files, or from ROS 2 if there are `topics` or the mapping names some.
    `manual` is true, or a function that puts a question to the person at the wheel and returns
    the answer. `timeout_s` limits one simulation, and `answer_s` one command.
    """

    name = SOURCE
    version = "1"
    parallel = False
    speed_tolerance = SPEED_TOLERANCE
    fingerprint_covers_inputs = True

    def __init__(
        self,
        project: str | Path | None = None,
        template: Templates | None = None,
        port: int = DEFAULT_PORT,
        host: str = "127.0.0.1",
        vehicle: str | None = None,
        carmaker_version: int | None = None,
        topics: Sequence[str] | str = (),
        mapping: MappingLike | None = None,
        manual: bool | Callable[[str], str] = False,
        timeout_s: float | None = None,
        answer_s: float = ANSWER_S,
    ) -> None:
        if project is None or not Path(str(project), "Data").is_dir():
            raise UsageError(
                f"{project}: this is not a CarMaker project, which has a folder Data."
                if project
                else "CarMaker needs a project.",
                "Give the folder that CarMaker has open as --project DIR",
            )
        if not isinstance(port, int) or not 0 < port < 2**16:
            raise UsageError(f"the port is {port}.", "Give the number that follows -cmdport.")
        for seconds in (answer_s, 1 if timeout_s is None else timeout_s):
            if isinstance(seconds, str) or not 0 < seconds < 1e8:
                raise UsageError(f"a time-out is {seconds}.", "Give seconds above zero.")
        self._project = Path(str(project)).absolute()
        self._ask = input if manual is True else manual or None
        self._testruns = TestRuns(template, self._project, vehicle, carmaker_version, bool(manual))
        self._mapping = load_mapping(mapping)
        entries = self._mapping.entries.values() if self._mapping else ()
        sources = [entry.source or "" for entry in entries if entry]
        states = self._mapping.invalid.values() if self._mapping else ()
        sources += [state.source for state in states if state]
        self._topics = [topics] if isinstance(topics, str) else list(topics)
        self._topics += [item.partition(":")[0] for item in sources if item.startswith("/")]
        self._timeout_s = timeout_s
        self._control = SimulationControl(self._project, port, str(host), answer_s)
        if manual:
            self.speed_tolerance = 0.2

    def validate(self, cell: Parameters) -> None:
        self._testruns.validate(cell)

    def fingerprint(self, cell: Parameters) -> str:
        """The TestRun and road, the vehicle's file, who drives, and where results come from."""
        template, vehicle = self._testruns.template(cell), self._testruns.vehicle(cell)
        how = [self.version, vehicle, bool(self._ask), bool(self._topics)]
        digest = xxhash.xxh3_128(repr(how).encode())
        # A generated TestRun names its road by that road's hash.
        digest.update(template.digest.encode() if template else self._testruns.make(cell).text)
        if (file := self._project / "Data/Vehicle" / vehicle).is_file():
            digest.update(file.read_bytes())
        return digest.hexdigest()

    def inputs(self, cell: Parameters) -> dict[str, Input]:
        """The vehicle with its tyres and other parts, as far as they are in the project."""
        template = self._testruns.template(cell)
        vehicle = vehicle_input(
            self._project, self._testruns.vehicle(cell), template.testrun if template else None
        )
        return super().inputs(cell) | ({"car": vehicle} if vehicle else {})

    def speed_is_cap(self, cell: Parameters) -> bool:
        generated = self._testruns.template(cell) is None
        return super().speed_is_cap(cell) or (
            generated and self._testruns.plan(cell).slow_for_corners
        )

    def friction_varies(self, cell: Parameters) -> bool:
        generated = self._testruns.template(cell) is None
        return super().friction_varies(cell) or (
            generated and bool(self._testruns.plan(cell).mu_changes)
        )

    @contextmanager
    def session(self) -> Iterator[None]:
        if self._topics:
            from simlog.logger.bridges.ros2.node import import_rclpy

            import_rclpy()
        with closing(self._control):
            self._control.port.status()
            yield

    def drive(self, cell: Parameters, run: StagedRun) -> None:
        manifest, testrun = run.manifest, self._testruns.make(cell)
        stem = file_stem({**cell, "id": str(manifest.cell)})
        # Named by content, so that CarMaker never runs a copy that it holds in memory.
        name = f"{FOLDER}/sweep/{stem}_{xxhash.xxh3_64_hexdigest(testrun.text)[:8]}"
        with output_files(self._project, force=False) as staging:
            write_files(staging, {f"Data/TestRun/{name}": testrun.text, **testrun.road})
        values = named_values(str(manifest.cell), manifest.tags, testrun.vehicle)
        timeout_s = self._timeout_s or (math.inf if self._ask else TIMEOUT_S + 3 * testrun.seconds)
        (self._project / "SimOutput" / FOLDER).mkdir(parents=True, exist_ok=True)

        while True:
            result = f"SimOutput/{FOLDER}/{stem}_{secrets.token_hex(4)}"
            erg = self._project / f"{result}.erg"
            self._control.prepare(name, values, result)
            if self._ask:
                self._prompt_driver(manifest.tags)
            recorder = self._recorder(run) if self._topics else None
            ended = self._simulate(erg, timeout_s, recorder)
            if not self._ask or self._choose("Keep this drive?", "keep", "repeat") == "keep":
                break

        if ended == "aborted" and not self._ask:
            raise SimlogError("the simulation was stopped before its end.", "Run the sweep again.")
        saved = Erg(erg) if self._control.saved(erg) else None
        if recorder is not None:
            copy_run(recorder.run, run)
            check_time_scale(recorder.run, saved, manifest.notes)
        elif saved is not None:
            write_result(saved, run)
            manifest.mapping = manifest.mapping.overridden_by(self._mapping)
        else:
            raise SimlogError(
                f"CarMaker saved no result as {erg}.",
                "See its session log, and that DStore.Format is erg in OutputQuantities.",
            )
        if car := without_private_paths(testrun.vehicle):
            manifest.tags.setdefault("car", car)
        if self._ask:
            manifest.tags["driven_by"] = "person"
        if saved and (outcome := _loss_of_control(saved)):
            manifest.tags["outcome"] = outcome
        elif ended == "failed":
            manifest.tags["outcome"] = "simulator-error"

    def _recorder(self, run: StagedRun) -> "Ros2Recorder":
        from simlog.logger.bridges.ros2.recorder import Ros2Recorder

        return Ros2Recorder(self._topics, logs=run.scratch / "ros", mapping=self._mapping)

    def _simulate(self, erg: Path, timeout_s: float, recorder: "Ros2Recorder | None") -> str:
        def check() -> None:
            if recorder is not None and recorder.failed:
                recorder.stop()

        with ExitStack() as stack:
            if recorder is not None:
                stack.enter_context(recorder)
                try:
                    recorder.wait_until_matched()
                except SimlogError as error:
                    remedy = f"In CarMaker, choose Start & Connect. {error.remedy}"
                    raise SimulatorLostError(error.problem, remedy) from None
            ended = self._control.simulate(erg, timeout_s, check)
            if recorder is not None:
                time.sleep(_DRAIN_S)
        if recorder is not None and self._mapping and not self._ask:
            mapped = recorder.run.manifest.mapping.entries
            if self._mapping.entries.keys() - mapped.keys():
                notes = " ".join(recorder.run.manifest.notes)
                raise SimlogError(
                    f"the mapping does not fit the topics. {notes}", "Correct its fields' names."
                )
        return ended

    def _prompt_driver(self, tags: Parameters) -> None:
        task = "  ".join(f"{name}={spell(value)}" for name, value in tags.items())
        choice = self._choose(f"\nNext: {task}\nReady?", "start", "skip", "quit")
        if choice == "skip":
            raise SimlogError("the driver skipped it.", "Run the sweep again to drive it.")
        if choice == "quit":
            raise SimulatorLostError(
                "the driver ended the sweep. The drives so far are stored.",
                "Repeat the command to go on.",
            )

    def _choose(self, question: str, default: str, *others: str) -> str:
        """With nobody there to answer, a drive is kept and no other is begun."""
        assert self._ask is not None
        keys = ", ".join([f"Enter to {default}", *(f"{word[0]} to {word}" for word in others)])
        while True:
            try:
                answer = self._ask(f"{question} {keys}: ").strip().lower()
            except EOFError:
                return "quit" if "quit" in others else default
            if not answer:
                return default
            for word in (*others, default):
                if word.startswith(answer):
                    return word


def check_time_scale(recorded: "Run", erg: Erg | None, notes: list[str]) -> None:
    """Refuse a recording on wall time of a simulation that did not run in real time."""
    time_base, spans = recorded.manifest.time, recorded.episodes()
    if not spans or (time_base is not None and time_base.clock == "sim"):
        return
    if erg is None or not erg.rows or TIME not in (item.name for item in erg.quantities):
        notes.append(
            "With no /clock and no ERG file, it is not known if CarMaker ran in real time."
        )
        return
    times = [to_floats(table[TIME])[[0, -1]] for table in erg.batches()]
    simulated_s = times[-1][-1] - times[0][0]
    recorded_s = sum(last - first for first, last in spans.values()) / 1e9
    if abs(recorded_s - simulated_s) > _TIME_SHARE * simulated_s + _IDLE_S:
        raise SimlogError(
            f"{simulated_s:.1f} s of simulation lasted {recorded_s:.1f} s on the topics' clock.",
            "Publish /clock: set Node.UseSimTime = 1 in Data/Config/CMRosIFParameters.",
        )


def _loss_of_control(erg: Erg) -> str | None:
    """Whether the car rolled over or spun."""
    found = None
    if {"Car.Roll", "Car.SideSlipAngle", "Car.v"} <= {item.name for item in erg.quantities}:
        for table in erg.batches():
            roll, slip, speed = (
                np.abs(to_floats(table[name]))
                for name in ("Car.Roll", "Car.SideSlipAngle", "Car.v")
            )
            if (roll > _ROLLED_OVER_RAD).any():
                return "rolled-over"
            if ((slip > _SPUN_RAD) & (speed > _MOVING_M_S)).any():
                found = "spun"
    return found
