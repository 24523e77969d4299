"""simlog's in-game app. It runs inside Assetto Corsa, on Python 3.3, and needs no other file.

The game's Python has no sockets, so samples go into a ring in shared memory, which
`simlog record ac --via app` reads. A slot is filled before the header counts it.
"""

import mmap
import os
import struct
import time
import traceback

FOLDER = None
"""Where the ring is a file, as under Proton. The installer sets it."""

NAME = "simlog_telemetry"
VERSION = b"simlog1"  # Change it with any layout below.

# Each name is a key of acsys.CS, but for those in `_extra`.
_BOTH = """
    SpeedMS:f Gas:f Brake:f Steer:f Gear:i RPM:f LapTime:i LapCount:i NormalizedSplinePosition:f
    WorldPosition:f3 Velocity:f3 isCarInPitline:i
"""
OPPONENT = "car:i" + _BOTH
CAR = (
    _BOTH
    + """
    Clutch:f LastLap:i BestLap:i LapInvalidated:i CGHeight:f LastFF:f TurboBoost:f
    DriveTrainSpeed:f IsEngineLimiterOn:i PerformanceMeter:f AccG:f3 LocalVelocity:f3
    LocalAngularVelocity:f3 WheelAngularSpeed:f4 SlipAngle:f4 SlipRatio:f4 NdSlip:f4 Load:f4 Mz:f4
    DY:f4 CamberRad:f4 TyreRadius:f4 TyreLoadedRadius:f4 SuspensionTravel:f4 DynamicPressure:f4
    CurrentTyresCoreTemp:f4 TyreDirtyLevel:f4 numberOfTyresOut:i
"""
)

HEADER = struct.Struct("<8sq100s100s100s")
"""Version, start time of this session, car, track and the track's layout."""
COUNT, COUNT_AT = struct.Struct("<I"), 320
SLOT = struct.Struct("<qi")
"""Microseconds driven, and how many opponents follow the player's car."""
SLOTS_AT, SLOT_BYTES, SLOTS, MAX_OPPONENTS = 512, 5120, 512, 63
SIZE = SLOTS_AT + SLOTS * SLOT_BYTES

PERIOD_S, OPPONENTS_PERIOD_S = 0.01, 0.05
STATUS_AT, LIVE, TYRES_OUT_AT = 4, 2, 244

_app = None


def _map(name, size, create):
    if os.name == "nt" and not (create and FOLDER):
        return mmap.mmap(-1, size, "Local\\" + name)
    path = ("Z:" if os.name == "nt" else "") + FOLDER + "/" + name
    with open(path, "a+b") as file:  # Never shortened: the recorder may be reading it.
        if create and os.path.getsize(path) < size:
            file.truncate(size)
    with open(path, "r+b") as file:
        return mmap.mmap(file.fileno(), size)


class _App:
    def __init__(self, ac, acsys):
        self.ac, self.keys = ac, acsys.CS
        self.player, self.opponent = self._plan(CAR), self._plan(OPPONENT)
        self.ring = _map(NAME, SIZE, True)
        self.graphics = self.physics = None
        self.count = 0
        self.clock = self.due = self.opponents_due = 0.0
        self.complained = False
        names = ac.getCarName(0), ac.getTrackName(0), ac.getTrackConfiguration(0)
        names = [name.encode() if isinstance(name, str) else b"" for name in names]
        COUNT.pack_into(self.ring, COUNT_AT, 0)
        self.ring[: HEADER.size] = HEADER.pack(VERSION, int(time.time() * 1e6), *names)

    def _plan(self, fields):
        plan, form = [], "<"
        for word in fields.split():
            name, kind = word.split(":")
            plan.append((name, getattr(self.keys, name, None), kind[0], int(kind[1:] or 1)))
            form += kind[1:] + kind[0]
        return plan, struct.Struct(form)

    def _extra(self, name, car):
        if name == "car":
            return car
        if name == "isCarInPitline":
            return self.ac.isCarInPitline(car)
        if name == "numberOfTyresOut":
            return struct.unpack_from("<i", self.physics, TYRES_OUT_AT)[0]
        return None

    def _sample(self, car, fields):
        plan, packer = fields
        values = []
        for name, key, kind, count in plan:
            value = self._extra(name, car) if key is None else self.ac.getCarState(car, key)
            if kind == "i":
                values.append(int(value or 0))
            elif count == 1 and value is not None:
                values.append(value)
            elif isinstance(value, (tuple, list)) and len(value) == count:
                values.extend(value)
            else:  # The game answers 0 for what it lacks.
                values.extend([float("nan")] * count)
        return packer.pack(*values)

    def update(self, seconds):
        if self.graphics is None:
            self.physics = _map("acpmf_physics", TYRES_OUT_AT + 4, False)
            self.graphics = _map("acpmf_graphics", STATUS_AT + 4, False)
        if struct.unpack_from("<i", self.graphics, STATUS_AT)[0] != LIVE or seconds <= 0:
            return
        self.clock += seconds
        if self.clock < self.due - PERIOD_S / 4:
            return
        self.due = max(self.due + PERIOD_S, self.clock)
        cars = [self._sample(0, self.player)]
        if self.clock >= self.opponents_due:
            self.opponents_due = max(self.opponents_due + OPPONENTS_PERIOD_S, self.clock)
            others = range(1, min(self.ac.getCarsCount(), MAX_OPPONENTS + 1))
            cars += [self._sample(car, self.opponent) for car in others]
        data = SLOT.pack(int(self.clock * 1e6), len(cars) - 1) + b"".join(cars)
        start = SLOTS_AT + self.count % SLOTS * SLOT_BYTES
        self.ring[start : start + len(data)] = data
        self.count += 1
        self.ring[COUNT_AT : COUNT_AT + COUNT.size] = COUNT.pack(self.count)


def acMain(version):
    global _app
    import ac

    try:
        import acsys

        _app = _App(ac, acsys)
        ac.log(NAME + ": started")
    except Exception:
        ac.log(NAME + ": cannot start\n" + traceback.format_exc())
    return NAME


def acUpdate(seconds):
    if _app is not None:
        try:
            _app.update(seconds)
        except Exception:
            if not _app.complained:
                _app.complained = True
                _app.ac.log(NAME + ": cannot sample\n" + traceback.format_exc())


def acShutdown():
    global _app
    app, _app = _app, None
    if app is not None:
        app.ring.close()
