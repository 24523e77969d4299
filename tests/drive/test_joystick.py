import ctypes
import errno
import os
import signal
import threading
from types import SimpleNamespace

import pytest

from simlog.logger.bridges.assetto.install import GameFolders
from simlog.logger.bridges.joystick.vjoy import VJoy
from simlog.schemas.errors import SimlogError
from simlog.trainers.closed_loop.game_setup import check_controls, wheel_lock_deg, wheel_profile
from support.game_folder import until

HOLD = """
import contextlib
import sys
from simlog.trainers.closed_loop.watchdog import GuardedJoystick
with contextlib.closing(GuardedJoystick()) as joystick:
    joystick.set(0.5, 1.0, 0.2, float(sys.argv[1]))
    print(joystick.process.pid, flush=True)
    while line := input():
        eval(line)
"""


def pressed(start, device, seconds=600):
    process = start("-c", HOLD, seconds)
    watchdog = int(process.stdout.readline())
    until(lambda: "pad -16384 255 51" in device.heard(), 30)
    return process, watchdog


def test_pad_has_the_identity_and_the_axes_of_a_real_one(start, device):
    pressed(start, device)
    heard = device.heard()
    assert {"identity 045e:028e", "axis 0 -32768 32767", "axis 2 0 255", "axis 5 0 255"} < {*heard}
    assert len({*device.heard("button")}) == 11 and len(device.heard("axis")) == 8
    assert "name Microsoft X-Box 360 pad" in heard
    assert heard[heard.index("created") + 1] == "pad 0 0 0"


@pytest.mark.parametrize("end", ["exit", "error", "kill", "kill group", "stop the watchdog"])
def test_pedals_are_released_before_the_pad_is_removed_however_the_driver_ends(start, device, end):
    process, watchdog = pressed(start, device)
    if end in ("exit", "error"):
        print("1 / 0" if end == "error" else "", file=process.stdin, flush=True)
    elif end == "stop the watchdog":
        os.kill(watchdog, signal.SIGTERM)
    else:
        (os.kill if end == "kill" else os.killpg)(process.pid, signal.SIGKILL)
    until(lambda: device.heard("destroyed"), 30)
    assert device.heard()[-2:] == ["pad 0 0 0", "destroyed"]


def test_pedals_are_released_when_the_driver_hangs(start, device):
    process, _ = pressed(start, device, seconds=2)
    until(lambda: device.controls() == (0, 0, 0), 30)
    assert process.poll() is None and not device.heard("destroyed")


def test_driver_stops_when_its_watchdog_is_killed(start, device):
    process, watchdog = pressed(start, device)
    os.kill(watchdog, signal.SIGKILL)
    _, errors = process.communicate("joystick.process.wait()\njoystick.set(0, 1, 0, 9)\n", 30)
    assert "watchdog has ended" in errors


@pytest.mark.parametrize(
    ("code", "remedy"), [(errno.ENOENT, "modprobe"), (errno.EACCES, "setfacl")]
)
def test_missing_or_forbidden_uinput_names_the_remedy(start, code, remedy):
    _, errors = start("-c", HOLD, 1, STANDIN_ERRNO=str(code)).communicate("", 30)
    assert "SimlogError: /dev/uinput" in errors and remedy in errors


@pytest.fixture
def vjoy(standin_library, device, monkeypatch):
    monkeypatch.setenv("STANDIN_LOG", str(device.log))
    return ctypes.CDLL(str(standin_library))


def test_vjoy_starts_released_and_steers_left_towards_zero(vjoy, device):
    joystick = VJoy(vjoy)
    joystick.set(0.4, 1.0, 7.0)
    joystick.close()
    assert device.heard() == [
        *("vjoy 1 30 16384", "vjoy 1 31 0", "vjoy 1 32 0"),
        *("vjoy 1 30 9830", "vjoy 1 31 32767", "vjoy 1 32 32767"),
        "relinquished 1",
    ]


@pytest.mark.parametrize(("number", "why"), [(2, "--vjoy-device"), (3, "axis Z"), (4, "no vJoy")])
def test_unusable_vjoy_device_is_refused(vjoy, device, number, why):
    with pytest.raises(SimlogError, match=why):
        VJoy(vjoy, number)
    assert not device.heard("vjoy")


@pytest.mark.parametrize(
    ("listed", "index"), [("", 0), ("CON0=G29\nCON1=vJoy Device\nCON2=Pedals", 1), ("CON0=G29", 1)]
)
def test_wheel_profile_is_linear_and_finds_vjoy_among_other_controllers(tmp_path, listed, index):
    (tmp_path / "cfg").mkdir()
    (tmp_path / "cfg/controls.ini").write_text(f"[CONTROLLERS]\n{listed}\n")
    profile = wheel_profile(GameFolders(tmp_path, tmp_path))
    assert [profile[name]["JOY"] for name in ("STEER", "THROTTLE", "BRAKES")] == [index] * 3
    assert profile["BRAKES"]["GAMMA"] == profile["STEER"]["STEER_GAMMA"] == 1


@pytest.mark.parametrize(("lock_deg", "measured"), [(180, 180), (400, 400), (540, None)])
def test_the_wheels_gain_gives_a_lock_only_below_its_own(monkeypatch, lock_deg, measured):
    physics = {"isAIControlled": 0, "speedKmh": 0}

    def move(steering, throttle, brake, _):
        share = steering * max(450 / lock_deg, 1)
        physics.update(steerAngle=-share, gas=throttle, brake=brake)

    monkeypatch.setattr("simlog.trainers.closed_loop.game_setup._STEP_S", 0)
    pages = SimpleNamespace(values=lambda _: dict(physics))
    gain = check_controls(SimpleNamespace(set=move), pages, threading.Event())
    assert wheel_lock_deg(gain) == pytest.approx(measured)
