"""Cells as OpenSCENARIO 1.2 files on OpenDRIVE 1.7 roads, written through scenariogeneration.

A steering maneuver is either a trajectory or overrides of the wheel. It cannot be both, since a
player stops one lateral action when another starts.
"""

import math
from collections.abc import Container
from datetime import datetime
from itertools import pairwise
from typing import Any
from xml.etree import ElementTree

import numpy as np
import xxhash
from scenariogeneration import xodr, xosc

from simlog.scenarios.cars import load_car
from simlog.scenarios.dynamics import RATE_HZ
from simlog.scenarios.grid.cells import Cell, file_stem, spell
from simlog.scenarios.maneuvers import Plan, maneuver_for
from simlog.scenarios.maneuvers.roadway import Roadway, circuit, ramps, roadway
from simlog.scenarios.simulators.builtin.simulation import drive_plan
from simlog.scenarios.tracks.track import Floats
from simlog.schemas.car import Car
from simlog.schemas.channels import STANDARD_GRAVITY
from simlog.schemas.errors import SimlogError
from simlog.schemas.progress import Notify, WarningText

EGO = "Ego"
_MINOR_VERSION = 2  # The first with a rate for the steering wheel.
_DATE = datetime(2000, 1, 1)  # Both headers need one. It is fixed, so that exports repeat.
_VERTEX_M, _VERTEX_S = 2.0, 0.05  # Along a path, and through a steering maneuver.
_OVERHANG_M, _HEIGHT_OVER_CG = 0.85, 2.6  # A car's file gives neither length nor height.


_Timed = list[tuple[float, Any]]
"""Actions, each with the time at which it starts."""


def scenario_files(
    cell: Cell, written: Container[str], open_loop: bool, notify: Notify
) -> dict[str, bytes]:
    """A cell's scenario, and its road unless that is among the files `written`."""
    maneuver = maneuver_for(cell.parameters)
    car = load_car(maneuver.car)
    plan = maneuver.plan(car).exportable()
    if plan.driver != "careful":
        notify(
            WarningText(
                f'OpenSCENARIO has no driver model: driver = "{plan.driver}" is only a '
                "property of the car, for your simulator to act on."
            )
        )
    lap = circuit(plan)
    road = lap or roadway(plan)
    stem = file_stem({"maneuver": cell["maneuver"], "mu": plan.mu})
    road_name = f"roads/{stem}_{xxhash.xxh3_64_hexdigest(repr(road).encode())[:10]}.xodr"
    if plan.path:
        actions, seconds = _follow(*_planned_poses(plan, car))
    elif open_loop:
        actions, seconds = _steering_actions(plan), plan.duration
    else:
        actions, seconds = _follow(*_simulated_poses(plan, car, notify))
    files = {f"{file_stem(cell)}.xosc": _scenario(cell, plan, car, road_name, actions, seconds)}
    if road_name not in written:
        files[road_name] = _open_drive(stem, road, closed=lap is not None)
    return files


def _xml(root: ElementTree.Element) -> bytes:
    ElementTree.indent(root)
    data: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return data


def _open_drive(name: str, road: Roadway, closed: bool) -> bytes:
    view = xodr.PlanView()
    for piece, (position, heading) in zip(road.pieces, road.poses(), strict=False):
        line = (
            xodr.Arc(piece.curvature, piece.length) if piece.curvature else xodr.Line(piece.length)
        )
        view.add_fixed_geometry(line, position.real, position.imag, heading)
    section = xodr.LaneSection(0, xodr.Lane(xodr.LaneType.none))
    for lane_id, add in ((1, section.add_left_lane), (-1, section.add_right_lane)):
        lane = xodr.Lane(a=road.width / 2)
        for start, mu in road.friction:
            lane.add_lane_material(mu, soffset=f"{start:012.3f}")  # They are sorted as text.
        if closed:
            lane.add_link("predecessor", lane_id)
            lane.add_link("successor", lane_id)
        add(lane)
    lanes = xodr.Lanes()
    lanes.add_lanesection(section)
    element = xodr.Road(0, view, lanes, name=name)
    if closed:
        element.add_predecessor(xodr.ElementType.road, 0, xodr.ContactPoint.end)
        element.add_successor(xodr.ElementType.road, 0, xodr.ContactPoint.start)
    cones = [(gate.x, gate.y + side * gate.width / 2) for gate in road.gates for side in (1, -1)]
    # Not add_object, which keeps every id of the process in one list and prints on a repeat.
    element.objects += [
        xodr.Object(s, t, xodr.ObjectType.obstacle, id=number, name="cone", radius=0.1, height=0.5)
        for number, (s, t) in enumerate(cones)
    ]
    document = xodr.OpenDrive(name, revMinor="7")
    document.add_road(element)
    root = document.get_element()
    root[0].set("date", _DATE.isoformat())
    return _xml(root)


def _scenario(
    cell: Cell, plan: Plan, car: Car, road_name: str, actions: _Timed, seconds: float
) -> bytes:
    tags = xosc.Properties()
    for name, value in cell.items():
        text = spell(value)
        if text.startswith("$") or not (name + text).isprintable():
            raise SimlogError(
                f"OpenSCENARIO cannot hold {name} = {text!r} as text.",
                "Remove the leading $ or the control character.",
            )
        tags.add_property(name, text)
    vehicle = _vehicle(car)
    vehicle.add_property("driver", plan.driver)  # A player must know any controller that is named.
    entities = xosc.Entities()
    entities.add_scenario_object(EGO, vehicle)

    x, y, yaw = plan.start_pose
    init = xosc.Init()
    init.add_init_action(EGO, xosc.TeleportAction(xosc.WorldPosition(x, y, 0.0, yaw)))
    init.add_init_action(EGO, _speed_action(plan.start_speed))
    maneuver = xosc.Maneuver(file_stem({"maneuver": cell["maneuver"]}))
    for number, (time, action) in enumerate(actions):
        event = xosc.Event(f"event{number}", xosc.Priority.parallel)
        event.add_action(f"action{number}", action)
        event.add_trigger(_time_trigger(time, f"start{number}"))
        maneuver.add_event(event)
    storyboard = xosc.StoryBoard(init, _time_trigger(seconds, "end", "stop"))
    storyboard.add_maneuver(maneuver, EGO, _time_trigger(0, "begin"))
    scenario = xosc.Scenario(
        file_stem(cell),
        "simlog",
        xosc.ParameterDeclarations(),
        entities,
        storyboard,
        xosc.RoadNetwork(road_name),
        xosc.Catalog(),
        osc_minor_version=_MINOR_VERSION,
        creation_date=_DATE,
        header_properties=tags,
    )
    return _xml(scenario.get_element())


def _vehicle(car: Car) -> Any:
    body, radius = car.body, car.tyre.radius
    height = _HEIGHT_OVER_CG * body.cg_height
    box = xosc.BoundingBox(
        body.width, body.wheelbase + 2 * _OVERHANG_M, height, body.wheelbase / 2, 0, height / 2
    )
    lock = math.radians(car.steering.lock_deg)
    grip = car.tyre.grip * STANDARD_GRAVITY
    return xosc.Vehicle(
        "car",
        xosc.VehicleCategory.car,
        box,
        xosc.Axle(lock, 2 * radius, car.front.track, body.wheelbase, radius),
        xosc.Axle(0, 2 * radius, car.rear.track, 0, radius),
        car.top_speed,
        min(car.max_acceleration, grip),
        min(car.max_deceleration, grip),
        mass=body.mass,
    )


def _time_trigger(seconds: float, name: str, point: str = "start") -> Any:
    reached = xosc.SimulationTimeCondition(seconds, xosc.Rule.greaterOrEqual)
    return xosc.ValueTrigger(name, 0, xosc.ConditionEdge.none, reached, point)


def _speed_action(speed: float, rate: float = 0.0) -> Any:
    shape = xosc.DynamicsShapes.linear if rate else xosc.DynamicsShapes.step
    dimension = xosc.DynamicsDimension.rate if rate else xosc.DynamicsDimension.time
    return xosc.AbsoluteSpeedAction(speed, xosc.TransitionDynamics(shape, dimension, rate))


def _follow(time: Floats, x: Floats, y: Floats, yaw: Floats) -> tuple[_Timed, float]:
    """One timed trajectory, and the time at which it ends."""
    time, vertices = time.round(6), np.column_stack([x, y, 0 * x, yaw]).round(5)
    trajectory = xosc.Trajectory("path", False)
    positions = [xosc.WorldPosition(*vertex) for vertex in vertices.tolist()]
    trajectory.add_shape(xosc.Polyline(time.tolist(), positions))
    action = xosc.FollowTrajectoryAction(
        trajectory, xosc.FollowingMode.follow, xosc.ReferenceContext.absolute, 1, 0
    )
    return [(0.0, action)], float(time[-1])


def _simulated_poses(plan: Plan, car: Car, notify: Notify) -> tuple[Floats, Floats, Floats, Floats]:
    """Time, x, y and yaw of the rear axle, as the built-in simulator's car answers the steering."""
    notify(
        "Steering maneuvers follow the path of the built-in simulator's car. "
        "If your player has vehicle dynamics, give --open-loop."
    )
    columns, _, tags = drive_plan(plan, car)
    if tags["outcome"] != "ok":
        notify(WarningText(f'The trajectories of some cells end as "{tags["outcome"]}".'))
    last = len(columns["x"]) - 1
    rows = np.r_[0 : last : round(_VERTEX_S * RATE_HZ), last]
    x, y, yaw = (columns[name][rows].astype(float) for name in ("x", "y", "yaw"))
    behind = car.body.wheelbase * car.body.front_weight
    return rows / RATE_HZ, x + behind * (1 - np.cos(yaw)), y - behind * np.sin(yaw), yaw


def _planned_poses(plan: Plan, car: Car) -> tuple[Floats, Floats, Floats, Floats]:
    """Time, x, y and yaw along a path, at the speeds that the built-in driver would aim for."""
    path = plan.path
    assert path is not None
    along = np.linspace(0, plan.length, math.ceil(plan.length / _VERTEX_M) + 1)
    period = path.length if path.closed else None

    def resample(values: Any) -> Any:
        return np.interp(along, path.distance, values, period=period)

    run_up = 2 * plan.acceleration * along
    squared = resample(plan.speed_profile(car)[0]) ** 2
    squared[0] = plan.start_speed**2
    speed = np.sqrt(np.minimum.accumulate(squared - run_up) + run_up)
    time = np.r_[0, np.cumsum(2 * np.diff(along) / (speed[1:] + speed[:-1]))]
    heading = np.arctan2(resample(np.sin(path.heading)), resample(np.cos(path.heading)))
    return time, resample(path.x), resample(path.y), heading


def _steering_actions(plan: Plan) -> _Timed:
    """The speed, then each ramp of the steering wheel as a target and a rate."""
    actions = [(0.0, _speed_action(plan.speed, plan.acceleration))]
    for (start, before), (end, after) in pairwise(ramps(plan)):
        if after != before or not start:
            action = xosc.OverrideControllerValueAction()
            action.set_steeringwheel(True, after, abs(after - before) / (end - start) or None)
            actions.append((start, action))
    if plan.coast_from is not None:
        action = xosc.OverrideControllerValueAction()
        action.set_throttle(True, 0)
        action.set_brake(True, 0)
        actions.append((plan.coast_from, action))
    return actions
