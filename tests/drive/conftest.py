import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def need(program):
    if sys.platform != "linux" or not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs Linux with {program}")


@pytest.fixture(scope="session")
def standin_library(tmp_path_factory):
    need("gcc")
    library = tmp_path_factory.mktemp("standin") / "standin.so"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, HERE / "standin.c"], check=True)
    return library


class Device:
    """The log of the stand-in device driver. Processes with `env` reach it."""

    def __init__(self, library, log):
        self.log = log
        log.touch()
        self.env = os.environ | {"LD_PRELOAD": str(library), "STANDIN_LOG": str(log)}

    def heard(self, kind=""):
        return [line for line in self.log.read_text().split("\n")[:-1] if line.startswith(kind)]

    def controls(self):
        """Steering, positive left, throttle and brake, as a game reads a pad."""
        stick, throttle, brake = map(int, ["pad 0 0 0", *self.heard("pad")][-1].split()[1:])
        return -stick / 32768, throttle / 255, brake / 255


@pytest.fixture
def device(standin_library, tmp_path):
    return Device(standin_library, tmp_path / "device.log")


@pytest.fixture
def start(device):
    """Starts Python with the stand-in device, in a process group of its own."""
    started = []

    def run(*arguments, **env):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, *map(str, arguments)]
        options = {"env": device.env | env, "text": True, "start_new_session": True}
        started.append(subprocess.Popen(command, **options, **pipes))
        return started[-1]

    yield run
    for process in started:
        with process:
            process.kill()


@pytest.fixture(scope="module")
def display():
    need("Xvfb")
    read, write = os.pipe()
    command = ["Xvfb", "-displayfd", str(write), "-screen", "0", "640x480x24", "-nolisten", "tcp"]
    screen = subprocess.Popen([*command, "-noreset"], pass_fds=[write], stderr=subprocess.DEVNULL)
    os.close(write)
    with open(read) as number:  # noqa: PTH123
        yield f":{number.readline().strip()}"
    screen.terminate()
    screen.wait()
