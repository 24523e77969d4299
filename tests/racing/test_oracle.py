import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simlog
from simlog.scenarios.racing.circuit import load_circuit
from simlog.scenarios.racing.disturbance import Disturbance
from simlog.scenarios.racing.handling import SPEED_STEP, measure_handling
from simlog.scenarios.racing.laps import CameraLaps
from simlog.scenarios.racing.line import MARGIN, racing_line
from simlog.scenarios.racing.motion import COLUMNS
from simlog.scenarios.racing.oracle import Command
from simlog.scenarios.racing.world import World, let_oracle_drive
from support.point_mass import point_mass_time
from support.racing import oval


def ring(radius, **options):
    turn = np.linspace(0, math.tau, 2000, endpoint=False)
    return simlog.Track.through(radius * np.cos(turn), radius * np.sin(turn), **options)


@pytest.mark.parametrize(("track", "direction"), [(41, "cw"), (42, "ccw"), ("club", "cw")])
def test_oracle_races_within_a_tenth_of_the_point_mass_with_saturated_pedals(track, direction):
    world, labels = World(CameraLaps(track=track, direction=direction, laps=2)), []
    while not world.done:
        labels.append(world.label())
        world.step(labels[-1])
        assert abs(world.body["path_offset"]) < 5.5
    assert 1 < world.lap_times[1] / point_mass_time(world.circuit.line, world.car) < 1.1
    steering, throttle, brake = np.array(labels).T
    assert np.mean((throttle % 1 == 0) & (brake % 1 == 0)) > 0.7
    assert not (throttle * brake).any() and np.mean(brake > 0.5) > 0.05
    assert np.histogram(np.degrees(steering), 36, (-180, 180))[0].max() < 0.35 * len(labels)


@pytest.mark.parametrize(
    "other", [{"car": "compact"}, {"car": "suv"}, {"mu": 0.6}, {"delay_ms": 0}, {"delay_ms": 200}]
)
def test_oracle_laps_other_cars_roads_and_delays(other):
    let_oracle_drive(world := World(CameraLaps(track=43, **other)), 1)
    assert world.done and not world.interventions


def test_point_mass_on_a_ring_goes_at_the_speed_of_the_skid_pad():
    car = simlog.load_car("race")
    speed = math.tau * 50 / point_mass_time(ring(50, closed=True), car)
    grip = measure_handling(car)["grip"]
    limit = np.interp(speed, SPEED_STEP * np.arange(len(grip)), grip)
    assert speed**2 / 50 == pytest.approx(limit, rel=0.01)
    assert limit == pytest.approx(car.tyre.grip * 9.81, rel=0.1)


@settings(max_examples=6)
@given(st.integers(0, 500))
def test_racing_line_stays_on_the_road_and_beats_the_centre_line(seed):
    track, car = simlog.load_track(seed), simlog.load_car("race")
    line = racing_line(track)
    apart = np.hypot(line.x[::8, None] - track.x, line.y[::8, None] - track.y).min(axis=1)
    assert 3.5 < apart.max() < track.width / 2 - MARGIN + 0.25
    assert point_mass_time(line, car) < 0.97 * point_mass_time(track, car)


def test_label_reads_nothing_that_a_frame_and_a_speed_cannot_show():
    world = World(CameraLaps(track=44))
    while abs(world.label().steering_wheel_angle) < 1:
        world.step(world.label())
    body = world.body.copy()
    for name in set(body.dtype.names) - {"x", "y", "yaw", "speed"}:
        body[name] = math.nan
    assert world.oracle.command(body) == world.label()


@pytest.mark.parametrize("delay_ms", [0, 100, 250])
def test_command_acts_after_the_delay_and_for_one_period(delay_ms):
    world = World(CameraLaps(delay_ms=delay_ms))
    log = np.vstack([world.step(Command(0, frame == 1, 0)) for frame in range(6)])
    pressed = np.flatnonzero(log[:, COLUMNS.index("throttle")])
    assert pressed.tolist() == [10 + delay_ms // 10 + step for step in range(10)]


def test_car_is_reset_only_when_all_four_wheels_are_off():
    world = World(CameraLaps())
    while not world.interventions:
        off = world.step(Command(0.2, 0.3, 0))[:, COLUMNS.index("wheels_off")]
    assert off[-1] == 4 and (off[:-1] < 4).all()
    assert world.interventions[0].cause == "off-track"
    assert world.speed == 0 and world.time_s == pytest.approx(world.interventions[0].time_s + 1)
    assert abs(world.step(Command(0, 0, 0))[-1, COLUMNS.index("path_offset")]) < 0.01


def test_car_that_crawls_is_reset():
    world = World(CameraLaps())
    while not world.interventions:
        world.step(Command(0, 0.1 * (world.speed < 1), 0))
    assert (world.interventions[0].cause, round(world.interventions[0].time_s)) == ("stopped", 30)


def test_disturbed_car_strays_from_the_line_and_comes_back():
    strays = []
    for disturbance in (0, 1):
        world, offsets = World(CameraLaps(track=45, disturbance=disturbance)), []
        disturb, line = Disturbance(world), world.circuit.line
        while not world.done:
            world.step(disturb(world.label()))
            offsets.append(np.hypot(line.x - world.body["x"], line.y - world.body["y"]).min())
        strays.append(np.mean(np.array(offsets) > 1.5))
        assert len(world.interventions) <= 3
    assert strays[0] < 0.02 and 0.08 < strays[1] < 0.4


def test_track_that_cannot_be_raced_is_refused(tmp_path):
    with pytest.raises(simlog.SimlogError, match="does not end where it starts"):
        load_circuit(ring(50))
    for radius in (10, 4500):
        with pytest.raises(simlog.SimlogError, match="200 m to 30 km"):
            load_circuit(ring(radius, closed=True))
    assert load_circuit(oval(tmp_path), "cw").track.clockwise
