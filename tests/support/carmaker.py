"""A stand-in for CarMaker: a real tclsh on a loopback port, and the built-in simulator behind it.

It drives the TestRun and road files that it is told to load, and saves an ERG file with the
chosen quantities. As a program, `python -m support.carmaker PROJECT` also publishes on ROS 2.

The output list follows IPG's example script OutputQuants.tcl. Unsaved edits, the answers of
LoadTestRun and the storage mode follow carmaker-mcp 0.2.2.
"""

import fnmatch
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from simlog.scenarios.cars import load_car
from simlog.scenarios.simulators.builtin.simulation import simulate_plan
from support.carmaker_files import plan_of, write_erg

STOCK = ["Time", "Car.a[xy]", "Car.Roll", "Car.YawRate", "Car.SideSlipAngle", "Car.v", "Car.mu*"]
QUANTITIES = {
    "Car.ax": ("ax", "m/s^2"),
    "Car.ay": ("ay", "m/s^2"),
    "Car.vx": ("vx", "m/s"),
    "Car.vy": ("vy", "m/s"),
    "Car.v": ("speed", "m/s"),
    "Car.tx": ("x", "m"),
    "Car.ty": ("y", "m"),
    "Car.Roll": ("roll", "rad"),
    "Car.RollVel": ("roll_rate", "rad/s"),
    "Car.YawRate": ("yaw_rate", "rad/s"),
    "Car.SideSlipAngle": ("sideslip", "rad"),
    "Steer.WhlAng": ("steering_wheel_angle", "rad"),
    "Car.muRoadFL": ("mu", None),
}


def write_outputs(path, normal, slow=()):
    lines = ["#INFOFILE1.1 - Do not remove this line!", "FileIdent = CarMaker-OutputQuantities 1"]
    lines += ["DStore.Format = erg", "DStore.Quantities.fast:"]
    for rate, names in (("normal", normal), ("slow", slow)):
        lines += ["", f"DStore.Quantities.{rate}:", *(f"\t{name}" for name in names)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([*lines, ""]))


class HangUp(Exception):
    pass


class StandIn:
    """`faults` maps a part of a TestRun's name to what goes wrong with it, once.

    Its commands are the methods with a capital. `without` names those that a version lacks.
    """

    def __init__(self, project, without=(), publish=None):
        self.project = Path(project)
        self.faults = {}
        self.calls = []
        self.named = {}
        self.keys = {}
        self.outputs = self.project / "Data/Config/OutputQuantities"
        write_outputs(self.outputs, STOCK)
        self.unsaved = None
        """Where the user has an edit: "vehicle", or "editor", which `GUI allsaved` overlooks."""
        self.save_mode = "collect"
        self.status = -2
        self.started = []
        self._publish = publish
        self._testrun = self._stored = self._result = self._fault = self._thread = None
        self._ended = "unknown"
        self._stop, self._running = threading.Event(), threading.Event()
        commands = [name for name in dir(self) if name[0].isupper() and name not in without]
        self._tcl = subprocess.Popen(
            ["tclsh", Path(__file__).with_suffix(".tcl"), *commands],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.port = int(self._tcl.stdout.readline())
        self._server = threading.Thread(target=self._serve, daemon=True)
        self._server.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._tcl.kill()
        self._tcl.wait()
        for thread in filter(None, (self._server, self._thread)):
            thread.join()
        for pipe in (self._tcl.stdin, self._tcl.stdout):
            with suppress(OSError):
                pipe.close()

    @property
    def quantities(self):
        return re.findall(r"^\t(\S+)", self.outputs.read_text(), re.M)

    def _serve(self):
        for line in self._tcl.stdout:
            name, *words = (bytes.fromhex(word[1:]).decode() for word in line.split())
            self.calls.append((name, *words))
            try:
                answer = getattr(self, name)(*words)
                mark, text = "O", "" if answer is None else str(answer)
            except HangUp:
                mark, text = "X", ""
            except Exception as error:
                mark, text = "E", str(error)
            with suppress(OSError):
                print(mark + text.encode().hex(), file=self._tcl.stdin, flush=True)

    def Echo(self, *words):
        return "|".join(words)

    def ProjectInfo(self, what):
        return self.project.as_posix()

    def GUI(self, what):
        return int(self.unsaved != "vehicle")

    def LoadTestRun(self, name, force="0"):
        if force == "1":
            self.unsaved = None
        if self.unsaved:  # It asks whether to discard them, and the user declines.
            time.sleep(1.5)
            return "cancel"
        self._fault = self.faults.pop(next((f for f in self.faults if f in name), None), None)
        if self._fault == "hangs up":
            raise HangUp
        if self._fault == "does not load" or not (self.project / "Data/TestRun" / name).is_file():
            return "failed"
        self._testrun = name
        return None

    def NamedValue(self, *words):
        return _overrides(self.named, *words)

    def KeyValue(self, *words):
        self._result = None
        return _overrides(self.keys, *words)

    def OutQuantsGetFName(self):
        return self.outputs.name

    def OutQuantsAdd(self, *names):
        if not (default := Path(f"{self.outputs}.default")).exists():
            shutil.copy(self.outputs, default)
        write_outputs(self.outputs, self.quantities + " ".join(names).split())

    def OutQuantsRestoreDefs(self):
        shutil.copy(f"{self.outputs}.default", self.outputs)

    def SaveMode(self, mode):
        self.save_mode = mode.removesuffix("s")

    def HIL(self):
        """Not a command of CarMaker's: the script reads the variable HIL(SaveMode) through it."""
        return self.save_mode

    def SetResultFName(self, name):
        self._result = name

    def SimStatus(self):
        return self.status

    GetSimStatus = SimStatus

    def SimInfo(self, what):
        return self._ended

    def StartSim(self):
        if self.status != -2:
            raise RuntimeError("a simulation is running")
        self.started.append(self._testrun)
        self._stored = self.quantities
        self.status = {"has no licence": -7, "does not start": -2}.get(self._fault, -1)
        if self.status == -1:
            self._stop.clear()
            self._running.clear()
            self._thread = threading.Thread(target=self._simulate, daemon=True)
            self._thread.start()

    def StopSim(self):
        self._stop.set()
        if self.status == -7:
            self.status = -2

    def WaitForStatus(self, state, milliseconds):
        # Like the real one, it does not see a run that is over already.
        if self.status == -1:
            self._running.wait(int(milliseconds) / 1000)
        return 0 if self.status >= 0 else -1

    def _simulate(self):
        try:
            self._ended = "failed"
            plan = plan_of(self.project, self._testrun, self.named)
            state = simulate_plan(plan, load_car()).streams["state"]
            self.status = 0
            self._running.set()
            if self._publish:
                self._publish(state)
            stopped = self._stop.wait(60 if self._fault == "never ends" else 0.05)
            self.status = -3
            if self._fault == "leaves the road":
                state = state.slice(0, state.num_rows * 3 // 4)
            elif stopped or self._fault == "is stopped":
                self._ended = "aborted"
            else:
                self._ended = "completed"
            if self.save_mode == "save" and self._fault != "saves nothing":
                self._save(state)
        finally:
            self.status = -6 if self._fault == "crashes" else -2

    def _save(self, state):
        columns = {"Time": np.cumsum(np.full(state.num_rows, 0.01)) - 0.01}
        units = {"Time": "s"}
        for name, (channel, unit) in QUANTITIES.items():
            if any(fnmatch.fnmatchcase(name, pattern) for pattern in self._stored):
                columns[name] = state[channel].to_numpy().astype(np.float32)
                units |= {name: unit} if unit else {}
        if self._fault == "ignores friction":
            columns["Car.muRoadFL"][:] = 1
        path = self.project / f"{self._result or 'SimOutput/last'}.erg"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_erg(path, columns, units, self.named, extra=f"Testrun = {self._testrun}")


def _overrides(values, action, name=None, value=None):
    if action == "reset":
        values.clear()
    elif action == "set":
        values[name] = value
    return {"names": " ".join(values), "get": values.get(name)}.get(action)


def _ros_publisher():
    """Like a user's CMRosIF node: /clock, and unstamped state in a type of its own choosing."""
    import rclpy
    from rosgraph_msgs.msg import Clock
    from std_msgs.msg import Float64MultiArray

    rclpy.init()
    node = rclpy.create_node("cm_node")
    clock = node.create_publisher(Clock, "/clock", 2000)
    vehicle = node.create_publisher(Float64MultiArray, "/carmaker/state", 2000)

    def publish(state):
        rows = state.select(["vx", "ay", "yaw_rate", "mu"]).to_pylist()
        for number, row in enumerate(rows):
            tick = Clock()
            tick.clock.sec, tick.clock.nanosec = divmod(number * 10**7, 10**9)
            clock.publish(tick)
            vehicle.publish(Float64MultiArray(data=list(row.values())))
            time.sleep(0.001)

    return publish


if __name__ == "__main__":
    with StandIn(sys.argv[1], publish=_ros_publisher()) as stand_in:
        print(stand_in.port, flush=True)
        sys.stdin.read()
