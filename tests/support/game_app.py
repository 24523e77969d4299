"""The game's `ac` and `acsys` modules, for an in-game app. This file also runs on Python 3.4.

As a script, it hosts the app that it is given: each line of input is the JSON of one frame.
"""

import json
import os
import sys
import types

KEYS = """SpeedMS Gas Brake Clutch Steer Gear RPM LapTime LastLap BestLap LapCount LapInvalidated
NormalizedSplinePosition CGHeight LastFF TurboBoost DriveTrainSpeed IsEngineLimiterOn
PerformanceMeter AccG Velocity LocalVelocity LocalAngularVelocity WorldPosition WheelAngularSpeed
SlipAngle SlipRatio NdSlip Load Mz DY CamberRad TyreRadius TyreLoadedRadius SuspensionTravel
DynamicPressure CurrentTyresCoreTemp TyreDirtyLevel"""


def host(path, state):
    """Start the app. `state` returns the present frame, as `Game.app_state` does."""
    keys = KEYS.split()
    ac, acsys = types.ModuleType("ac"), types.ModuleType("acsys")
    acsys.CS = type("CS", (), dict(zip(keys, range(len(keys)))))  # noqa: B905
    ac.getCarState = lambda car, key: state()["cars"][car].get(keys[key], 0)
    ac.getCarsCount = lambda: len(state()["cars"])
    ac.isCarInPitline = lambda car: state()["in_pit"]
    ac.getCarName = lambda car: state()["names"][0]
    ac.getTrackName = lambda car: state()["names"][1]
    ac.getTrackConfiguration = lambda car: state()["names"][2]
    ac.log = lambda line: print(line, file=sys.stderr)
    sys.modules.update(ac=ac, acsys=acsys)
    folder, name = os.path.split(str(path))
    sys.path.insert(0, folder)
    app = __import__(name[:-3])
    app.acMain(1.0)
    return app


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    for missing in ("socket", "_socket", "ctypes", "_ctypes", "enum", "pathlib"):
        sys.modules[missing] = None  # As in the game.
    frame = json.loads(sys.stdin.readline())
    hosted = host(sys.argv[1], lambda: frame)
    print(flush=True)
    for line in iter(sys.stdin.readline, ""):
        frame = json.loads(line)
        hosted.acUpdate(frame["seconds"])
        print(flush=True)
    hosted.acShutdown()
