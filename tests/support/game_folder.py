"""An installed game as simlog sees it: its folder and the user's settings."""

import json
import socket
import time
from pathlib import Path

SETTINGS = {
    "race.ini": "[RACE]\r\nTRACK=imola\r\nCONFIG_TRACK=\r\nMODEL=ks_race\r\nCARS=3\r\n"
    "[DYNAMIC_TRACK]\r\nSESSION_START=100\r\n",
    "video.ini": "[VIDEO]\r\nFULLSCREEN=1 ; mine\r\nWIDTH=640\r\nHEIGHT=360\r\nVSYNC=1\r\n",
    "assists.ini": "[ASSISTS]\r\nIDEAL_LINE=1\r\nDAMAGE=100\r\n",
    "controls.ini": "[HEADER]\r\nINPUT_METHOD=WHEEL\r\n[ACTIVATE_AI]\r\nKEY=0x51\r\n",
    "gameplay.ini": "[PYTHON]\r\nENABLE_PYTHON=0\r\n",
    "python.ini": "; Café\r\n[PEDALS]\r\nACTIVE=1\r\n",
    "acos.ini": "[HEADER]\r\nDESKTOP_SELECTED=1\r\n[DESK_0_FORM_PEDALS]\r\nVISIBLE=1\r\n",
}
CONTENT = (
    *("cars/ks_race/skins/red", "cars/ks_race/skins/blue", "cars/ks_other/skins/white"),
    *("tracks/imola/ai", "tracks/magione/ai", "tracks/ring/gp/ai", "tracks/ring/sprint/ai"),
    *("weather/3_clear", "weather/7_heavy_clouds"),
)
PIT_BOXES = 18
DESCRIPTIONS = {
    "imola/ui": b'{"name": "Imola", "description": "Caf\xe9\r\nline", "pitboxes": "18",}',
    "ring/ui/gp": b'\xef\xbb\xbf{\r\n\t"pitboxes" : 18\r\n}',
    "ring/ui/sprint": b'{"pitboxes": ""}',
}
"""Each `ui_track.json`. Authors type them, so many are no valid JSON."""


def until(done, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := done()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def free_port():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class GameFolder:
    def __init__(self, root):
        self.game = Path(root, "steamapps/common/assettocorsa")
        self.documents = Path(root, "Documents/Assetto Corsa")
        self.cfg = self.documents / "cfg"
        self.port = free_port()
        self.cfg.mkdir(parents=True)
        for name in CONTENT:
            (self.game / "content" / name).mkdir(parents=True)
        for name, content in SETTINGS.items():
            (self.cfg / name).write_bytes(content.encode())
        for name, content in DESCRIPTIONS.items():
            (folder := self.game / "content/tracks" / name).mkdir(parents=True)
            (folder / "ui_track.json").write_bytes(content)
        (self.game / "acs.exe").touch()

    def settings(self):
        files = [*self.cfg.iterdir(), *self.game.glob("*.txt")]
        return {file.name: file.read_bytes() for file in files if file.is_file()}

    def starts(self):
        """The settings that the stand-in found at each of its starts."""
        path = self.game / "starts"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def order(self, order):
        """Tell the running stand-in to do something, and wait until it has."""
        with (self.game / "orders").open("a+") as orders:
            print(order, file=orders, flush=True)
            orders.seek(0)
            count = str(len(orders.readlines()))
        obeyed = self.game / "obeyed"
        if order not in ("quit", "crash", "hang"):
            until(lambda: obeyed.exists() and obeyed.read_text() == count)
