"""A stand-in for Assetto Corsa: the built-in simulator behind the game's pages and UDP.

It packs by byte offset and shares no declaration with simlog, so that one checks the other.
`Game.step` drives 3 ms and `Game.draw` shows a frame; `Game.running()` does both in real time.
"""

import math
import mmap
import socket
import struct
import threading
import time
import zlib
from contextlib import contextmanager, suppress
from pathlib import Path

from simlog.scenarios.dynamics.vehicle import Vehicle
from simlog.scenarios.tracks import load_track

STEP_S = 0.003
STEPS_A_FRAME = 5
OFF, REPLAY, LIVE, PAUSED = range(4)
PLAYER = "Secret Name"
WHEELS = ("fl", "fr", "rl", "rr")
G = 9.806
AI_GRIP = 1.2
"""The game multiplies only the side force by it. Here it is the friction in any direction."""


def text(value, units):
    return value.encode("utf-16-le").ljust(2 * units, b"\0")[: 2 * units]


def packed(size, *fields):
    page = bytearray(size)
    for offset, form, *values in fields:
        struct.pack_into("<" + form, page, offset, *values)
    return bytes(page)


def open_pages(folder, prefix="acpmf"):
    """Named mappings without a folder. With one, files as a bridge under Proton makes them."""
    pages = {}
    for name in ("physics", "graphics", "static"):
        if folder is None:
            pages[name] = mmap.mmap(-1, 2048, f"Local\\{prefix}_{name}")
            continue
        path = Path(folder, f"{prefix}_{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("r+b" if path.exists() else "w+b") as file:
            file.truncate(2048)
            pages[name] = mmap.mmap(file.fileno(), 2048)
    return pages


def static_page(car="ks_race", track="imola", layout="", version="1.7", cars=1):
    car, track, layout = (name if len(name) < 33 else "0" for name in (car, track, layout))
    return packed(
        820,
        (0, "30s", text(version, 15)),
        (64, "i66s66s", cars, text(car, 33), text(track, 33)),
        (200, "66s66s66s", *[text(PLAYER, 33)] * 3),
        (412, "i", 8500),
        (524, "66s", text(layout, 33)),
    )


def turn_left(game):
    """A slow weave that never crosses the centre."""
    return 0.1 + 0.03 * math.sin(2 * game.vehicle.time), 0.15, 0.0


def follow_track(game, speed=None):
    """Pure pursuit, slowing for what lies ahead. It looks as far ahead as suits `speed`."""
    car, track = game.vehicle, game.track
    ahead = (game.index + int((6 + 0.4 * (speed or car["speed"])) / track.spacing)) % len(track.x)
    dx, dy = track.x[ahead] - car["x"], track.y[ahead] - car["y"]
    curvature = 2 * math.sin(math.atan2(dy, dx) - car["yaw"]) / math.hypot(dx, dy)
    wheel = math.atan(car.car.body.wheelbase * curvature) * car.car.steering.ratio
    tightest = abs(track.curvature.take(range(game.index, game.index + 120, 8), mode="wrap")).max()
    speed_error = min(25, math.sqrt(6 / max(tightest, 1e-4))) - car["speed"]
    return (
        wheel / car.car.full_lock,
        min(max(speed_error / 4, 0), 0.5),
        min(max(-speed_error / 4, 0), 0.7),
    )


class Game:
    """`driver` has the car while `ai` is set. Otherwise `controls` does, which anyone may set.

    Controls are steering (-1 to 1, positive left), throttle and brake. `port` 0 takes a free one.
    """

    def __init__(
        self,
        folder=None,
        car="ks_race",
        track="imola",
        layout="",
        driver=follow_track,
        speed=15.0,
        port=0,
        competizione=False,
        opponents=0,
    ):
        self.pages = open_pages(folder)
        self.names = car, track, layout
        self.driver, self.competizione = driver, competizione
        self.track = load_track(zlib.crc32(track.encode()) % 3 + 1)
        self.vehicle = Vehicle("race")
        self.lock_deg = math.degrees(self.vehicle.car.full_lock)
        self.status, self.ai, self.controls = LIVE, True, (0.0, 0.0, 0.0)
        self.in_pit = self.tyres_out = self.ideal_line = 0
        self.grip, self.opponents = 1.0, opponents
        self.packet = self.frame = 0
        self.on_draw = []
        self.clients = set()
        self.lock = threading.RLock()
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.1", port))
        self.socket.setblocking(False)
        self.port = self.socket.getsockname()[1]
        self.put_at(0, speed)
        self.vehicle.step(seconds=STEP_S)  # Compiles, or loads what was compiled.
        self.state, self.applied = self.vehicle.state(), self.controls
        version = "1.9" if competizione else "1.7"
        self.write("static", static_page(car, track, layout, version, opponents + 1))

    def write(self, name, data):
        self.pages[name][: len(data)] = data

    def put_at(self, index, speed=0.0):
        """A teleport: the car moves, and the packet ids go on."""
        with self.lock:
            track = self.track
            self.vehicle.place(track.x[index], track.y[index], track.heading[index], speed)
            self.index, self.laps, self.lap_ms, self.last_lap_ms = index, 0, 0, 0
            self.state = self.vehicle.state()

    def step(self, steps=1):
        with self.lock:
            if self.status != LIVE:
                return
            self.applied = self.driver(self) if self.ai else self.controls
            _, throttle, brake = self.applied
            helped = self.ai and (brake > 0 or throttle == 0)
            mu = self.grip * (AI_GRIP if helped else 1)
            self.vehicle.step(*self.applied, mu=mu, seconds=steps * STEP_S)
            self.state = self.vehicle.state()
            self.packet += steps
            self.lap_ms += 3 * steps
            self._progress()
            self.write("physics", self.physics_page())

    def _progress(self):
        track, s = self.track, self.state
        for _ in range(20):
            i = self.index
            along = (s["x"] - track.x[i]) * math.cos(track.heading[i])
            if along + (s["y"] - track.y[i]) * math.sin(track.heading[i]) <= track.spacing:
                break
            self.index = (i + 1) % len(track.x)
            if self.index == 0:
                self.laps, self.last_lap_ms, self.lap_ms = self.laps + 1, self.lap_ms, 0

    def draw(self):
        with self.lock:
            self.frame += 2
            self.write("graphics", self.graphics_page())
            self._serve()
            for hook in self.on_draw:
                hook()

    def advance(self, steps, after_each=lambda: None):
        for number in range(steps):
            if number % STEPS_A_FRAME == 0:
                self.draw()
            self.step()
            after_each()

    @contextmanager
    def running(self):
        stop, began, done = threading.Event(), time.perf_counter(), [0]

        def wait():
            done[0] += 1
            time.sleep(max(0.0, began + done[0] * STEP_S - time.perf_counter()))

        def loop():
            while not stop.is_set():
                self.advance(STEPS_A_FRAME, wait)

        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            stop.set()
            thread.join()

    def close(self):
        self.socket.close()

    def _in_game_axes(self, *names, scale=1.0):
        """ISO 8855's (forward, left, up) as the game's (left, up, forward)."""
        forward, left, up = (self.state[name] * scale for name in names)
        return left, up, forward

    @property
    def position(self):
        return self._in_game_axes("x", "y", "z")

    @property
    def wheel_speeds(self):
        return [self.state[f"wheel_speed_{wheel}"] for wheel in WHEELS]

    def physics_page(self):
        s, (steering, throttle, brake) = self.state, self.applied
        heading = math.remainder(-s["yaw"], math.tau)
        return packed(
            800 if self.competizione else 592,
            (0, "ifff", self.packet, throttle, brake, 30),
            (16, "iiff", 4, 6000, -steering, s["speed"] * 3.6),
            (44, "3f", *self._in_game_axes("ax", "ay", "az", scale=1 / G)),
            (72, "4f", *(s[f"load_{wheel}"] for wheel in WHEELS)),
            (104, "4f", *self.wheel_speeds),
            (152, "4f", *[80] * 4),
            (208, "3f", heading, -s["pitch"], -s["roll"]),
            (244, "i", self.tyres_out),
            (296, "3f", *self._in_game_axes("roll_rate", "pitch_rate", "yaw_rate")),
            (416, "i12f", self.ai, *self.position * 4),
            (568, "3f", *self._in_game_axes("vx", "vy", "vz")),
        )

    def graphics_page(self):
        shared = (
            (0, "3i", self.frame, self.status, 2),
            (132, "4i", self.laps, 1, self.lap_ms, self.last_lap_ms),
            (152, "f", math.inf),
            (176, "66s", text("Slick", 33)),
        )
        conditions = "iif", self.ideal_line, self.in_pit, self.grip
        if self.competizione:  # The player is the second of two cars.
            cars = (252, "i6f", 2, 999, 999, 999, *self.position), (976, "2i", 7, 3), (1216, "i", 3)
            return packed(1588, *shared, *cars, (1232, *conditions))
        return packed(304, *shared, (252, "3f", *self.position), (272, *conditions))

    def car_packet(self):
        s, (steering, throttle, brake) = self.state, self.applied
        return packed(
            328,
            (0, "4si3f", b"a3\x07\x01", 328, s["speed"] * 3.6, s["speed"] * 2.237, s["speed"]),
            (24, "B", self.in_pit),
            (28, "3f", *self._in_game_axes("ax", "ay", "az", scale=1 / G)),  # Whatever their names.
            (40, "4i", self.lap_ms, self.last_lap_ms, 0, self.laps),
            (56, "5fi", throttle, brake, 1, 6000, -steering * self.lock_deg, 4),
            (84, "4f", *self.wheel_speeds),
            (316, "3f", *self.position),
        )

    def handshake(self):
        car, track, _ = self.names  # The track's name stands in the place of its layout too.
        names = [text(f"{name}%junk", 50) for name in (car, PLAYER, track, track)]
        return b"".join([*names[:2], struct.pack("<2i", 4242, 1), *names[2:]])

    def _serve(self):
        with suppress(OSError):
            while True:
                data, client = self.socket.recvfrom(64)
                operation = struct.unpack("<3i", data)[2]
                if operation == 0:
                    self.socket.sendto(self.handshake(), client)
                elif operation == 1:
                    self.clients.add(client)
                elif operation == 3:
                    self.clients.discard(client)
        for client in self.clients:
            with suppress(OSError):
                self.socket.sendto(self.car_packet(), client)

    def app_state(self):
        """What `ac.getCarState` answers for each car. Opponents stay a fixed distance ahead."""
        steering, throttle, brake = self.applied
        player = {
            "SpeedMS": self.state["speed"],
            "Gas": throttle,
            "Brake": brake,
            "Steer": -steering * self.lock_deg,
            "Gear": 4,
            "LapTime": self.lap_ms,
            "LapCount": self.laps,
            "WorldPosition": self.position,
            "AccG": self._in_game_axes("ax", "ay", "az", scale=1 / G),
            "LocalVelocity": self._in_game_axes("vx", "vy", "vz"),
            "LocalAngularVelocity": self._in_game_axes("roll_rate", "pitch_rate", "yaw_rate"),
            "WheelAngularSpeed": self.wheel_speeds,
        }
        x, y, z = self.position
        others = [
            player | {"WorldPosition": (x, y, z + 10 * car)} for car in range(1, self.opponents + 1)
        ]
        return {"names": self.names, "in_pit": self.in_pit, "cars": [player, *others]}
