"""The stand-in as `acs.exe` on Windows: it reads `race.ini`, opens a window and waits for Drive.

Files in the game's folder steer it from outside:

| standin.json | `documents`, `port`; optionally `picture` ("module:function", from a Game to an RGB
|              | array), `driver` (likewise, to controls), `driving` (skip the menu), `ai`, and
|              | `faults`: for each start in turn, null or [an order, seconds of AI driving].
| orders       | One a line, appended: pause, resume, cover, overlay, uncover, minimise, restore,
|              | black, freeze, thaw, hang, crash, quit. Each is echoed to `obeyed`.
| starts       | Written here: a JSON line for each start, with the settings that it found.

Without the AI, the car follows the stand-in for vJoy, if controls.ini named that at the start.
"""

import configparser
import ctypes
import json
import mmap
import os
import pkgutil
import struct
import sys
import time
from ctypes import wintypes as w
from functools import cache
from pathlib import Path

import numpy as np

from support.game import LIVE, PAUSED, STEP_S, STEPS_A_FRAME, Game
from support.game_app import host
from support.game_folder import PIT_BOXES

DRIVE_BUTTON = (10, 140, 90, 200)
BITS = 20
PEDAL_DEAD_ZONE = 0.02
RED = (200, 30, 30)


def stamped_picture(game):
    """Sky, grass and a road, a red corner, and along the top the packet id in black and white."""
    picture = np.empty((180, 320, 3), np.uint8)
    picture[:90], picture[90:] = (110, 160, 230), (50, 130, 50)
    bend = game.track.curvature[(game.index + 40) % len(game.track.x)]
    rows, columns = np.ogrid[1:91, :320]
    picture[90:][abs(columns - 160 + 60 * bend * (90 - rows)) < 1.6 * rows] = 90
    picture[-24:, :24] = RED
    picture[:16] = np.repeat([255 * (game.packet >> bit & 1) for bit in range(BITS)], 16)[:, None]
    return picture


def stamp_of(picture):
    """The packet id in a captured picture of 320x180."""
    return sum(int(value > 128) << bit for bit, value in enumerate(picture[8, 8::16, 1]))


@cache
def _api():
    user, gdi = ctypes.WinDLL("user32"), ctypes.WinDLL("gdi32")
    user.CreateWindowExW.restype = user.GetDC.restype = w.HANDLE
    user.CreateWindowExW.argtypes = (
        w.DWORD,
        w.LPCWSTR,
        w.LPCWSTR,
        w.DWORD,
        *[w.INT] * 4,
        *[w.HWND] * 4,
    )
    user.DefWindowProcW.argtypes = w.HWND, w.UINT, w.WPARAM, w.LPARAM
    user.DefWindowProcW.restype = w.LPARAM
    gdi.StretchDIBits.argtypes = w.HDC, *[w.INT] * 8, w.LPVOID, w.LPVOID, w.UINT, w.DWORD
    return user, gdi


class Window:
    def __init__(self, title, place, size, on_message=lambda *_: None, style=0x00CA0000, extra=0):
        user = _api()[0]

        def procedure(window, message, first, second):
            on_message(message, first, second)
            return user.DefWindowProcW(window, message, first, second)

        kind = ctypes.WINFUNCTYPE(w.LPARAM, w.HWND, w.UINT, w.WPARAM, w.LPARAM)
        self._procedure, self._name = kind(procedure), ctypes.create_unicode_buffer(str(id(self)))
        address = ctypes.cast(self._procedure, w.LPVOID).value
        user.RegisterClassW(struct.pack("<2Q48xQ", 0, address, ctypes.addressof(self._name)))
        box = w.RECT(0, 0, *size)
        user.AdjustWindowRect(ctypes.byref(box), w.DWORD(style), False)
        outer = box.right - box.left, box.bottom - box.top
        handle = user.CreateWindowExW(
            extra, self._name.value, title, style | 0x10000000, *place, *outer, *[None] * 4
        )
        self.handle, self.size = w.HWND(handle), size
        if extra & 0x80000:
            user.SetLayeredWindowAttributes(self.handle, 0, 128, 2)

    def paint(self, rgb):
        user, gdi = _api()
        height, width, _ = rgb.shape
        pixels = np.zeros((height, width, 4), np.uint8)
        pixels[..., :3] = rgb[..., ::-1]
        header = struct.pack("<3i2H24x", 40, width, -height, 1, 32)
        context = w.HDC(user.GetDC(self.handle))
        gdi.SetStretchBltMode(context, 3)
        gdi.StretchDIBits(
            context, 0, 0, *self.size, 0, 0, width, height, pixels.ctypes.data, header, 0, 0xCC0020
        )
        user.ReleaseDC(self.handle, context)

    def show(self, how):
        _api()[0].ShowWindow(self.handle, how)

    def close(self):
        _api()[0].DestroyWindow(self.handle)


def pump():
    user, message = _api()[0], w.MSG()
    while user.PeekMessageW(ctypes.byref(message), None, 0, 0, 1):
        user.DispatchMessageW(ctypes.byref(message))


def _settings(cfg):
    settings = {}
    for path in cfg.glob("*.ini"):
        parser = configparser.ConfigParser(inline_comment_prefixes=";", strict=False)
        parser.optionxform = str
        parser.read(path, "utf-8")
        settings[path.stem] = {name: dict(parser[name]) for name in parser.sections()}
    return settings


class Process:
    def __init__(self):
        self.options = options = json.loads(Path("standin.json").read_text())
        self.cfg = Path(options["documents"], "cfg")
        settings = _settings(self.cfg)
        starts = Path("starts")
        number = len(starts.read_text().splitlines()) if starts.exists() else 0
        self.fault = dict(enumerate(options.get("faults", []))).get(number)
        race, video = settings["race"], settings["video"]["VIDEO"]
        names = [race["RACE"][key] for key in ("MODEL", "TRACK", "CONFIG_TRACK")]
        opponents = min(int(race["RACE"]["CARS"]), PIT_BOXES) - 1
        self.game = game = Game(None, *names, speed=0.0, port=options["port"], opponents=opponents)
        self.driving = options.get("driving", False)
        game.ai = options.get("ai", self.driving)
        game.grip = min(max(float(race["DYNAMIC_TRACK"]["SESSION_START"]) / 100, 0.85), 1)
        game.ideal_line = int(settings["assists"]["ASSISTS"]["IDEAL_LINE"])
        game.driver = pkgutil.resolve_name(options.get("driver", "support.game:follow_track"))
        self.picture = pkgutil.resolve_name(options.get("picture", f"{__name__}:stamped_picture"))
        self.key = int(settings["controls"].get("ACTIVATE_AI", {}).get("KEY", "0x43"), 16)
        controls, self.axes = settings["controls"], None
        if joystick := controls.get("STEER", {}).get("JOY"):
            assert controls["CONTROLLERS"][f"CON{joystick}"] == "vJoy Device"
            self.axes = mmap.mmap(-1, 12, "standin_vjoy")
            self.wheel_range_deg = float(controls["STEER"]["LOCK"])
        python = int(settings["gameplay"].get("PYTHON", {}).get("ENABLE_PYTHON", 0)) > 0
        for name, keys in settings["python"].items():
            path = Path("apps/python", name.lower(), f"{name.lower()}.py").absolute()
            if python and keys["ACTIVE"] != "0" and path.exists():
                self._host(path)
        self.shown, self.cover, self.obeyed, self.driven_s = "game", None, 0, 0.0
        size = int(video["WIDTH"]), int(video["HEIGHT"])
        self.window = Window("Assetto Corsa", (40, 40), size, self.on_message)
        with starts.open("a") as file:
            print(json.dumps(settings), file=file)

    def _host(self, path):
        state = [self.game.app_state()]
        app = host(path, lambda: state[0])

        def update():
            state[0] = self.game.app_state()
            app.acUpdate(STEP_S * STEPS_A_FRAME)

        self.game.on_draw.append(update)

    def on_message(self, message, first, second):
        x, y = second & 0xFFFF, second >> 16 & 0xFFFF
        left, top, right, bottom = DRIVE_BUTTON
        if message == 0x202 and left <= x <= right and top <= y <= bottom:
            self.driving = True
        elif message == 0x100 and first == self.key and _api()[0].GetKeyState(0x11) & 0x8000:
            self.game.ai |= self.driving  # No key takes the car back.
        elif message == 0x10:
            self.obey("quit")

    def obey(self, order):
        if order in ("pause", "resume"):
            self.game.status = PAUSED if order == "pause" else LIVE
        elif order in ("cover", "overlay"):
            extra = 0x8 | (0x80020 if order == "overlay" else 0)
            self.cover = Window("Private", (200, 150), (120, 90), style=0x80000000, extra=extra)
        elif order == "uncover":
            self.cover = self.cover.close()
        elif order in ("minimise", "restore"):
            self.window.show(6 if order == "minimise" else 9)
        elif order in ("black", "freeze", "thaw"):
            self.shown = "game" if order == "thaw" else order
        elif order == "hang":
            self.game.lock.acquire()
            time.sleep(600)
        elif order in ("crash", "quit"):
            if order == "quit":  # The game saves its state as it exits.
                (self.cfg / "camera_manager.ini").write_text("[LAST_CAMERA]\nMODE=0\n")
            os._exit(order == "crash")

    def frame(self):
        pump()
        game = self.game
        if self.axes:
            x, y, z = (axis / 0x7FFF for axis in struct.unpack("<3i", self.axes))
            steering = (1 - 2 * x) * max(self.wheel_range_deg / 2 / game.lock_deg, 1)
            pedals = (pedal if pedal >= PEDAL_DEAD_ZONE else 0.0 for pedal in (y, z))
            game.controls = min(max(steering, -1), 1), *pedals
        orders = Path("orders").read_text().split("\n")[self.obeyed : -1]
        for order in orders:
            self.obey(order)
        if self.fault and game.ai:
            self.driven_s = self.driven_s or game.vehicle.time
            if game.vehicle.time - self.driven_s > self.fault[1]:
                self.obey(self.fault[0])
        if game.status != LIVE or not self.driving:
            self.window.paint(np.full((9, 16, 3), (250, 250, game.frame % 200), np.uint8))
        elif self.shown != "freeze":
            self.window.paint(self.picture(game) * (self.shown == "game"))
        if self.cover:
            self.cover.paint(np.full((1, 1, 3), (255, 0, 255), np.uint8))
        if orders:
            self.obeyed += len(orders)
            Path("obeyed").write_text(str(self.obeyed))


def main():
    sys.setswitchinterval(0.0005)
    Path("orders").write_text("")
    process = Process()
    with process.game.running():
        while True:
            process.frame()
            time.sleep(0.025)
