"""Running CarMaker's simulations through its command port, with a timeout on every wait."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from simlog.scenarios.simulators import SimulatorLostError
from simlog.scenarios.simulators.carmaker.outputs import OUTPUTS, add_needed, remove_added
from simlog.scenarios.simulators.carmaker.port import (
    FATAL,
    IDLE,
    CommandError,
    CommandPort,
    NoAnswerError,
    PortError,
    describe_status,
)
from simlog.schemas.errors import SimlogError

ANSWER_S = 120.0
"""The timeout for one command, for a simulation to start, and for it to stop when told to."""
_POLL_S, _MAX_POLL_S, _POLL_SHARE = 0.02, 0.25, 0.02  # The interval grows with the time waited.
_WAIT_MS = 500
_MAX_IDLE_POLLS = 10  # If CarMaker is idle at this many polls in a row, it is not going to start.
_SAVE_S = 5.0
_SEE_LOG = "CarMaker's session log says why."
_STOCK_RESULT_NAME = "%o/%r/%D/%t_%T%?_s"
# Tcl whose result is a script that sets the session's overrides and storage mode again.
# The variable calls the mode hist_10s "hist_10".
_SAVE_SETTINGS = """apply {{} {
    set lines {}
    foreach kind {NamedValue KeyValue} {catch {
        foreach name [$kind names] {lappend lines [list $kind set $name [$kind get $name]]}
    }}
    catch {lappend lines [list SaveMode [regsub {[0-9]$} $::HIL(SaveMode) {&s}]]}
    join $lines {;}
}}"""


class SimulationControl:
    """Connects when it is first used, and again after a connection is lost."""

    def __init__(self, project: Path, port: int, host: str, answer_s: float = ANSWER_S) -> None:
        self._project = project
        self._address = port, host
        self._answer_s = answer_s
        self._port: CommandPort | None = None
        self._restore_script: str | None = None
        self._output_lists: set[Path] = set()
        self._started = False

    @property
    def port(self) -> CommandPort:
        if self._port is None or self._port.closed:
            try:
                self._port = CommandPort(*self._address, timeout_s=self._answer_s)
                self._check_project(self._port)
            except PortError as error:
                raise SimulatorLostError(error.problem, error.remedy) from None
        return self._port

    def prepare(self, testrun: str, values: Mapping[str, str], result: str) -> None:
        """Load a TestRun, to be saved as `result` with these NamedValues."""
        self.stop()
        if (status := self._wait_idle(self._answer_s)) != IDLE:
            raise SimulatorLostError(
                f"CarMaker is {describe_status(status)}, and not for this sweep.",
                "Stop it or let it finish, then repeat the command.",
            )
        self._load(testrun)
        self._complete_output_list()
        port = self.port
        if self._restore_script is None:
            self._restore_script = port.try_call("eval", _SAVE_SETTINGS) or ""
        self._reset_overrides()
        for name, value in values.items():
            port.call("NamedValue", "set", name, value)
        port.call("SaveMode", "save")
        port.call("SetResultFName", result)

    def simulate(self, result: Path, timeout_s: float, check: Callable[[], None]) -> str:
        """Run to the end, and return how: completed, aborted, failed, or "" if unknown.

        `result` is the file that CarMaker will write. `check` may raise to end the wait.
        """
        self._started = True
        self.port.call("StartSim")
        self._wait_started(result)
        status = self._wait_idle(timeout_s, check)
        if status != IDLE:
            self.stop()
            raise SimlogError(
                f"CarMaker was still {describe_status(status)} after {timeout_s:g} s, and was "
                "stopped.",
                "See that the TestRun ends by itself, or allow more with --timeout.",
            )
        self._started = False
        return (self.port.try_call("SimInfo", "endstatus") or "").strip().lower()

    def saved(self, result: Path) -> bool:
        """Whether both files of a result are there. A large one is written after the run ends."""
        deadline, sizes = time.monotonic() + _SAVE_S, None
        while True:
            with suppress(FileNotFoundError):
                current = [path.stat().st_size for path in (result, Path(f"{result}.info"))]
                if current == sizes and all(current):
                    return True
                if current != sizes:
                    deadline, sizes = time.monotonic() + _SAVE_S, current
            if time.monotonic() > deadline:
                return False
            time.sleep(_POLL_S)

    def stop(self) -> None:
        """End a simulation that this object started. Nobody else's is ever stopped."""
        if not self._started:
            return
        try:
            self.port.try_call("StopSim")
            status = self._wait_idle(self._answer_s)
        except PortError as error:
            raise SimulatorLostError(error.problem, error.remedy) from None
        finally:
            self._started = False
        if status != IDLE:
            raise SimulatorLostError(
                f"CarMaker is still {describe_status(status)} after StopSim.",
                "Start it again, then repeat the command.",
            )

    def close(self) -> None:
        """Undo the settings that would affect the user's next simulation."""
        while self._output_lists:  # First, since it needs no answer from CarMaker.
            with suppress(SimlogError):
                remove_added(self._output_lists.pop())
        with suppress(SimlogError):
            self.stop()
        with suppress(SimlogError):
            script, self._restore_script = self._restore_script, None
            if script is not None:
                # Otherwise that simulation would overwrite the last cell's result.
                self.port.try_call("SetResultFName", _STOCK_RESULT_NAME)
                self._reset_overrides()
                self.port.try_call("eval", script)
        if self._port is not None:
            self._port.close()

    def _load(self, testrun: str) -> None:
        """Never with LoadTestRun's second argument, which discards unsaved edits unasked."""
        remedy = "Save or discard them in its window, then repeat the command."
        if self.port.try_call("GUI", "allsaved") == "0":
            raise SimulatorLostError("CarMaker has unsaved edits.", remedy)
        try:  # `GUI allsaved` overlooks an editor that is still open, so CarMaker may yet ask.
            answer = self.port.call("LoadTestRun", testrun).strip()
        except NoAnswerError as error:
            problem = f"{error.problem} It may be asking about unsaved edits."
            raise SimulatorLostError(problem, remedy) from None
        if answer.lower() == "cancel":
            raise SimulatorLostError("loading was cancelled, to keep unsaved edits.", remedy)
        if answer:
            raise CommandError(
                f'CarMaker answered "{answer}" on loading {testrun}.',
                "Load it by hand, and check that its vehicle and road are there.",
            )

    def _complete_output_list(self) -> None:
        path = self._project / OUTPUTS
        if name := (self.port.try_call("OutQuantsGetFName") or "").strip():
            path = path.with_name(PureWindowsPath(name).name)
        if not path.is_file():
            raise SimulatorLostError(
                f"{path}: CarMaker's list of output quantities is not in the project.",
                "Save it there from the Output Quantities dialog, then repeat the command.",
            )
        self._output_lists.add(path)
        add_needed(path)

    def _reset_overrides(self) -> None:
        """Overrides outlive a TestRun, and would change the next one but not its tags."""
        for kind in ("NamedValue", "KeyValue"):
            self.port.try_call(kind, "reset")

    def _check_project(self, port: CommandPort) -> None:
        opened = port.try_call("ProjectInfo", "path")
        if opened and os.path.isdir(opened) and not Path(opened).samefile(self._project):  # noqa: PTH112
            port.close()
            raise PortError(
                f"CarMaker at {port.address} has the project {opened} open, not {self._project}.",
                "Give that one as --project, or open the other in CarMaker.",
            )

    def _status(self) -> int:
        if (status := self.port.status()) == FATAL:
            self._started = False
            raise SimulatorLostError(
                f"CarMaker is {describe_status(status)}.",
                f"{_SEE_LOG} Start it again, then repeat the command.",
            )
        return status

    def _wait_started(self, result: Path) -> None:
        deadline, idle = time.monotonic() + self._answer_s, 0
        while self.port.try_call("WaitForStatus", "running", _WAIT_MS) != "0":
            status = self._status()
            if status >= 0 or result.exists():  # A short run may be over already.
                return
            idle = idle + 1 if status == IDLE else 0
            if idle >= _MAX_IDLE_POLLS:
                self._started = False
                raise SimlogError("CarMaker did not start the simulation.", _SEE_LOG)
            if time.monotonic() > deadline:
                raise SimulatorLostError(
                    f"CarMaker is {describe_status(status)} {self._answer_s:g} s after StartSim.",
                    _SEE_LOG,
                )
            time.sleep(_POLL_S)

    def _wait_idle(self, seconds: float, check: Callable[[], None] = lambda: None) -> int:
        began = time.monotonic()
        while (status := self._status()) != IDLE:
            waited = time.monotonic() - began
            if waited >= seconds:
                break
            check()
            time.sleep(min(max(_POLL_S, _POLL_SHARE * waited), _MAX_POLL_S))
        return status
