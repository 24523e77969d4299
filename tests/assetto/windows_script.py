"""Runs under Wine for test_windows.py. It answers each line of input with a line of JSON."""

import ctypes
import json
import sys
import threading
import time
from pathlib import Path

import simlog
from simlog.scenarios.doctor import Setup
from support.game_process import Window, pump

game, documents, port = sys.argv[1], sys.argv[2], int(sys.argv[3])
statuses = []


def decoy():
    """What Explorer shows for the folder Documents/Assetto Corsa."""
    Window("Assetto Corsa", (800, 450), (400, 300))
    while True:
        pump()
        time.sleep(0.1)


def install():
    threading.Thread(target=decoy, daemon=True).start()
    return str(simlog.install_ac_app(game, documents))


def doctor():
    setup = Setup(port=port, game_dir=game, documents=documents)
    links = ("game", "pages", "udp", "app", "capture")
    return {result.link: result.state for result in simlog.diagnose(links, setup)}


def record():
    options = {"port": port, "frames": True, "watch": statuses.append}
    threading.Thread(target=simlog.record_ac, kwargs=options, daemon=True).start()
    while not statuses:
        time.sleep(0.05)


def frames():
    for stream in statuses[-1].topics:
        if stream.topic == "frames":
            return {"rows": stream.rows, "lost": stream.losses.causes}
    return {"rows": 0, "lost": {}}


def app():
    (run,) = simlog.record_ac("app", logs="app-logs", duration_s=1)
    return sorted(run.manifest.streams)


def close():
    """What the console does for its close button. The process would end when this returns."""
    ctypes.WinDLL("kernelbase").CtrlRoutine(2)
    (manifest,) = Path("logs").glob("*/run.json")
    return json.loads(manifest.read_text())["status"]


for line in sys.stdin:
    print(json.dumps(globals()[line.strip()]()), flush=True)
