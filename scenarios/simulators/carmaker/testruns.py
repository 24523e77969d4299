"""TestRuns from simlog's maneuvers, in either of CarMaker's two layouts.

The steps that it writes, with speeds in km/h and angles in degrees at the steering wheel:

    Driver SHIFTS MANUMATIC SPEED
    VelControl SPEED DEVIATION SENSITIVITY ENDS_AT_SPEED SHIFTS MANUMATIC
    Step ANGLE DELAY RAMP abs|offset SMOOTH
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from simlog.logger.importers.carmaker.infofile import InfoFile, Value
from simlog.scenarios.maneuvers import Plan
from simlog.scenarios.maneuvers.plan import BRAKING_SHARE
from simlog.scenarios.maneuvers.roadway import ramps, roadway, straight_until
from simlog.scenarios.simulators.carmaker.roads import ROUTE_ID, ROUTE_NAME, number, road_file
from simlog.schemas.car import KPH_PER_MPS
from simlog.schemas.channels import STANDARD_GRAVITY

OLDEST_VERSION = 10
NEW_LAYOUT, NEW_DRIVER = 12, 13  # The versions that changed the maneuver's and the driver's keys.

_SPARE_S = 5.0  # Added to a run-up, since IPGDriver loses time in starting and changing gear.
# IPGDriver's limit on lateral acceleration, as a share of the road's grip.
_CORNERING = {"careful": 0.7, "sliding": 1.1}
_UNLIMITED_AY = 20.0  # m/s^2. With this limit, IPGDriver never slows for a corner.
_PEDALS_UP = dict.fromkeys(("Clutch", "Gas", "Brake", "BrakePark"), "0.0 0.0 0.0 abs")


@dataclass(frozen=True)
class _Step:
    long: str
    lat: str
    limits: dict[str, str]
    pedals: dict[str, str] = field(default_factory=dict)

    @property
    def steer_mode(self) -> dict[str, str]:
        return {"SteerMode": "Angle"} if self.lat.startswith("Step") else {}


def generate(
    plan: Plan, vehicle: str, description: Sequence[str], version: int
) -> tuple[InfoFile, InfoFile]:
    """A plan's TestRun and its road. The caller names the road in `Road.FName`."""
    run_up = plan.steering and straight_until(plan) and plan.start_speed < plan.speed
    spare_s = _SPARE_S if run_up else 0.0
    road = roadway(plan, spare_s)
    steps = _steering_steps(plan, spare_s) if plan.steering else [_path_step(plan)]
    testrun = InfoFile()
    testrun.update(
        {
            "FileIdent": f"CarMaker-TestRun {version}",
            "FileCreator": "simlog",
            "Description": description,
            "Vehicle": vehicle,
            "Trailer": "",
            **{f"Tire.{wheel}": "" for wheel in range(4)},
            "Road.FName": "",
        }
    )
    layout = _new_layout if version >= NEW_LAYOUT else _old_layout
    testrun.update(layout(steps, road.start, plan.start_speed))
    testrun.update({"Traffic.N": "0", "DrivMan.OW.Active": "0"})
    testrun.update(_driver(plan, version))
    return testrun, road_file(road, version)


def _kph(speed: float) -> str:
    return number(round(speed * KPH_PER_MPS, 6))


def _path_step(plan: Plan) -> _Step:
    metres, seconds = round(plan.length, 2), round(4 * plan.duration + 60)
    limits = {"DistLimit": number(metres), "TimeLimit": number(seconds)}
    return _Step(f"Driver 1 0 {_kph(plan.speed)}", "Driver 0", limits)


def _steering_steps(plan: Plan, spare_s: float) -> list[_Step]:
    straight = straight_until(plan)
    coast = math.inf if plan.coast_from is None else round(plan.coast_from, 3)
    steps = []
    for (start, before), (end, after) in pairwise(ramps(plan)):
        seconds = round(end - start, 3)
        ramp = number(seconds) if after != before else "0"
        degrees = number(round(math.degrees(after), 4))
        lat = "Driver 0" if end <= straight else f"Step {degrees} 0.0 {ramp} abs 0"
        limits = {"TimeLimit": number(seconds if start else seconds + spare_s)}
        if start >= coast:
            steps.append(_Step("Manual", lat, limits, _PEDALS_UP))
        elif end <= straight:
            steps.append(_Step(f"Driver 1 0 {_kph(plan.speed)}", lat, limits))
        else:  # IPGDriver would slow for the corner.
            steps.append(_Step(f"VelControl {_kph(plan.speed)} 0.0 1.0 0.0 1 0.0", lat, limits))
    return steps


def _start(prefix: str, speed: float) -> dict[str, Value]:
    values = {
        "Velocity": _kph(speed),
        **({} if speed else {"GearNo": "0"}),  # Real flying starts name no gear. 0 is neutral.
        "SteerAng": "0",
        "LaneOffset": "0",
        "OperatorActive": "1",
        "OperatorState": "drive",
    }
    return {f"{prefix}.{key}": value for key, value in values.items()}


def _old_layout(steps: Sequence[_Step], start: float, speed: float) -> dict[str, Value]:
    keys: dict[str, Value] = {
        "Road.VhclStartPos.Kind": "Route",
        "Road.VhclStartPos": f"{number(start)} 0 0",
        "Road.VhclRoute": ROUTE_NAME,
        **_start("DrivMan.Init", speed),
        "DrivMan.VhclOperator.Kind": "IPGOperator 1",
        "DrivMan.nDMan": str(len(steps)),
    }
    for at, step in enumerate(steps):
        values = (
            step.limits | step.pedals | {"LongDyn": step.long, "LatDyn": step.lat} | step.steer_mode
        )
        keys |= {f"DrivMan.{at}.{name}": value for name, value in values.items()}
    return keys


def _new_layout(steps: Sequence[_Step], start: float, speed: float) -> dict[str, Value]:
    keys: dict[str, Value] = {
        "Vehicle.Routing.Type": "Route",
        "Vehicle.Routing.ObjId": str(ROUTE_ID),
        "Vehicle.StartPos.Type": "Route",
        "Vehicle.StartPos.ObjId": str(ROUTE_ID),
        "Vehicle.StartPos": f"{number(start)} 0",
        "Vehicle.StartPos.Orientation": "0",
        "DrivMan.nMan": "1",
        **_start("DrivMan.Man.Start", speed),
        "DrivMan.SpeedUnit": "kmh",
        "DrivMan.Man.0.nLongSteps": str(len(steps)),
        "DrivMan.Man.0.nLatSteps": str(len(steps)),
        "DrivMan.Man.0.CombinedSteps": "1",
        "DrivMan.Man.0.MaxExec": "1",
        "DrivMan.Man.0.ConsiderDomain": "own",
    }
    for event in ("Interrupt", "EndCond", "SimultanStart"):
        keys[f"DrivMan.Man.0.Transition.{event}"] = "end"
    domains = {
        "Long": [step.limits | {"Dyn": step.long} | step.pedals for step in steps],
        "Lat": [step.limits | {"Dyn": step.lat} | step.steer_mode for step in steps],
    }
    for domain, tables in domains.items():
        for at, values in enumerate(tables):
            keys |= {f"DrivMan.Man.0.{domain}Step.{at}.{k}": value for k, value in values.items()}
    return keys


def _driver(plan: Plan, version: int) -> dict[str, Value]:
    grip = STANDARD_GRAVITY * plan.min_mu
    cornering = _CORNERING[plan.driver] * grip if plan.slow_for_corners else _UNLIMITED_AY
    settings = [  # The key up to version 12, the key since, and the value.
        ("Long.CruisingSpeed", "Vel.CruisingSpeed", _kph(plan.speed)),
        ("CornerCutCoef", "Course.CornerCutCoef", "0.5" if plan.gates else "0"),
        ("Long.axMax", "Acc.axMax", f"{plan.acceleration:.3f}"),
        ("Long.axMin", "Acc.axMin", f"{-BRAKING_SHARE * grip:.3f}"),
        ("Long.ayMax", "Acc.ayMax", f"{cornering:.3f}"),
        ("Long.TractionControl", "Long.TractionControl", str(int(plan.driver == "careful"))),
    ]
    head = {"Driver.ParamIdent": "IPGDriver 5"}
    if version >= NEW_DRIVER:
        head = {"Vehicle.DriverTemplate.FName": "TestRun", "Driver.Knowl.N": "0"}
    values = {f"Driver.{new if version >= NEW_DRIVER else old}": v for old, new, v in settings}
    return {**head, "Driver.Mode": "std", **values}
