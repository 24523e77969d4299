"""The layouts, against the game's published offsets and real recordings."""

import csv
import json
import math
import struct

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simlog.logger.bridges.assetto import layouts, simlog_telemetry
from simlog.logger.bridges.assetto.feed import GameState, Session
from simlog.logger.bridges.assetto.udp import UdpReader
from support.game import PLAYER, packed, static_page
from support.game_storing import SessionRecorder


@pytest.mark.parametrize(
    ("layout", "size", "offsets"),
    [
        (layouts.PHYSICS, 580, {"heading": 208, "finalFF": 308, "clutch": 364, "brakeBias": 564}),
        (layouts.GRAPHICS, 296, {"isInPit": 160, "carCoordinates": 252, "isInPitLane": 276}),
        (layouts.STATIC, 684, {"sectorCount": 400, "trackConfiguration": 524, "carSkin": 604}),
        (layouts.ACC_PHYSICS, 800, {"mz": 592, "waterTemp": 712, "ignitionOn": 772}),
        (layouts.ACC_GRAPHICS, 1588, {"carID": 976, "playerCarID": 1216, "flag": 1224}),
        (layouts.ACC_STATIC, 820, {"carModel": 68, "track": 134}),
        (layouts.HANDSHAKE, 408, {"trackName": 208, "trackConfig": 308}),
        (layouts.CAR_INFO, 328, {"accGVertical": 28, "steer": 72, "carCoordinates": 316}),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_fields_lie_where_the_game_puts_them(layout, size, offsets):
    assert layout.size == size
    assert {name: layout.offset(name) for name in offsets} == offsets


def test_the_app_agrees_with_the_pages_and_fits_its_slots():
    app = simlog_telemetry
    assert layouts.GRAPHICS.offset("status") == app.STATUS_AT
    assert layouts.PHYSICS.offset("numberOfTyresOut") == app.TYRES_OUT_AT
    cars = layouts.APP_CAR.size + app.MAX_OPPONENTS * layouts.APP_OPPONENT.size
    assert app.SLOT.size + cars <= app.SLOT_BYTES
    assert app.HEADER.size <= app.COUNT_AT


@given(st.binary(min_size=296, max_size=296))
def test_any_bytes_decode_the_same_as_a_row_and_as_columns(data):
    columns = pa.table(layouts.GRAPHICS.columns([bytes(296), data]))
    columns.validate(full=True)
    assert repr(columns.to_pylist()[1]) == repr(layouts.GRAPHICS.values(data))


def test_the_players_name_is_never_decoded():
    assert PLAYER not in repr(layouts.STATIC.values(static_page()))


def test_real_snapshots_decode_to_their_known_values(samples):
    data = (samples / "assetto/shm_snapshots.bin").read_bytes()
    snapshots = [data[start : start + 868] for start in range(0, len(data), 868)]
    graphics = pa.table(layouts.GRAPHICS.columns([bytes(4) + page[:292] for page in snapshots]))
    physics = pa.table(layouts.PHYSICS.columns([bytes(4) + page[292:] for page in snapshots]))
    assert len(physics) == 120
    first = graphics.to_pylist()[0] | physics.to_pylist()[0]
    assert (first["status"], first["rpms"], first["sessionTimeLeft"]) == (2, 1700, math.inf)
    assert first["tyreCompound"] == "Slick Medium (M)"
    assert first["carCoordinates"] == pytest.approx([-176.9775, -6.6447, 107.3118], abs=1e-3)
    assert (first["heading"], first["brakeBias"]) == pytest.approx((-3.04249, 0.67), abs=1e-4)


def test_a_real_udp_packet_decodes_field_for_field(samples):
    real = json.loads((samples / "assetto/rtcarinfo_decoded.json").read_text())
    values = list(real.values())
    packet = struct.pack("<4si3f6B2x3f4i5fi62f", b"a3", *values[1:])
    for name, value in layouts.CAR_INFO.values(packet).items():
        parts = [part for key, part in real.items() if key[:-1] == name]
        assert value == (parts if isinstance(value, list) else real[name])


def _stored(logs, feed, via):
    return SessionRecorder(feed.buffers[0], logs, via).close("complete")


def _physics_run(logs, pages):
    feed = GameState()
    feed.begin(Session("ac", "car", "track", ""), dict(layouts.PAGES["ac"]), counted=True)
    for number, page in enumerate(pages):
        feed.step("physics", page, number, 10**8, 0, (0, 0))
    return _stored(logs, feed, "shm").channels()


def _correlation(first, second):
    return np.corrcoef(first, second)[0, 1]


def test_real_cornering_has_iso_signs(samples, logs):
    with (samples / "assetto/shm_abu_dhabi.csv").open() as file:
        names = ("steer", "speed", "g_force_y", "g_force_z", "g_force_x", "yaw_rate")
        rows = [[float(row[name]) for name in names] for row in csv.DictReader(file)]
    pages = [
        packed(580, (24, "2f", *row[:2]), (44, "3f", *row[2:5]), (300, "f", row[5])) for row in rows
    ]
    run = _physics_run(logs, pages)
    left = run.row(698, named=True)
    assert left["steering_input"] == pytest.approx(0.21721, abs=1e-4)
    assert (left["ay"], left["yaw_rate"]) == pytest.approx((24.11, 0.5139), abs=0.01)
    slope = np.polyfit(run["speed"] * run["yaw_rate"], run["ay"], 1)[0]
    assert 0.8 < slope < 1.1
    assert _correlation(run["steering_input"], run["yaw_rate"]) > 0.6


def test_real_attitude_has_iso_signs(samples, logs):
    with (samples / "assetto/shm_2014.csv").open() as file:
        rows = list(csv.DictReader(file))
    velocity, accelerations = (
        np.array([row[name].split(":")[:3] for row in rows], float) for name in ("Velocity", "AccG")
    )
    angles = [[float(row[name]) for name in ("Heading", "Pitch", "Roll")] for row in rows]
    pages = [
        packed(580, (44, "3f", *g), (208, "3f", *a))
        for g, a in zip(accelerations, angles, strict=True)
    ]
    run = _physics_run(logs, pages)
    course = np.arctan2(velocity[:, 0], velocity[:, 2])  # ISO's Y is the game's x, and X its z.
    assert np.median(np.abs(np.angle(np.exp(1j * (run["yaw"].to_numpy() - course))))) < 0.02
    assert _correlation(run["roll"], run["ay"]) > 0.7


def test_a_real_udp_lap_turns_once_to_the_left(samples, logs, make_game):
    lap = np.loadtxt(samples / "assetto/imola_lap.tsv", skiprows=1)
    game, feed = make_game(), GameState()
    reader = UdpReader(feed, "127.0.0.1", game.port)
    game.car_packet = lambda: b""
    while not game.clients:
        reader.poll()
        game.draw()
    reader.poll()
    for seconds, mph, gas, brake, steer, gear, *place in lap:
        fields = (16, "f", mph * 0.44704), (40, "i", round(seconds * 1000)), (316, "3f", *place)
        packet = packed(328, (0, "c", b"a"), (56, "2f8xfi", gas, brake, steer, int(gear)), *fields)
        game.socket.sendto(packet, *game.clients)
        reader.poll()
    reader.close()
    run = _stored(logs, feed, "udp").channels()
    assert run["episode"].max() == 0
    assert len(run) == len(np.unique(lap[:, 0]))
    assert run["t_ns"][-1] / 1e9 == pytest.approx(lap[-1, 0] - lap[0, 0], abs=0.01)
    course = np.unwrap(np.arctan2(np.diff(run["y"]), np.diff(run["x"])))
    assert math.degrees(course[-1] - course[0]) == pytest.approx(360, abs=5)
    turning = np.gradient(course, run["t_ns"][1:].to_numpy() / 1e9)
    assert _correlation(run["steering_wheel_angle"][1:], turning) > 0.8
    assert math.degrees(run["steering_wheel_angle"].max()) == pytest.approx(124.2, abs=0.1)
    assert "yaw_rate" not in run.columns
