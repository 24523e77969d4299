"""Damaged files and answers give a result or an error with a remedy, quickly."""

import socket

import numpy as np
import pytest

from simlog import export_scenarios, import_paths
from simlog.logger.importers.carmaker.infofile import InfoFile
from simlog.scenarios.simulators.carmaker.port import CommandPort
from simlog.scenarios.simulators.carmaker.templates import Template
from support.carmaker_files import write_erg
from support.fuzzing import fuzz


@pytest.mark.parametrize("damaged", ["a.erg", "a.erg.info"])
def test_results(damaged, tmp_path):
    t = np.arange(8) / 100
    columns = {"Time": t, "Car.ay": t.astype("f4"), "Car.muRoadFL": t + 1}
    columns["DM.GearNo"] = np.ones(8, "i4")
    named, extra = {"simlog_cell": "cell-1", "mu": 0.4}, "Quantity.Car.ay.Factor = 2"
    write_erg(tmp_path / "a.erg", columns, {"Time": "s", "Car.ay": "m/s^2"}, named, extra=extra)
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    def read(data, folder):
        for name, content in (files | {damaged: data}).items():
            (folder / name).write_bytes(content)
        import_paths(folder / "a.erg", folder / "logs").check()

    fuzz(read, [files[damaged]], 100)


def test_templates(tmp_path):
    grid = {"vary": {"maneuver": "step-steer", "mu": 0.5}}
    files = export_scenarios(grid, "carmaker", tmp_path).files
    testrun, road = (path.read_bytes() for path in files[:2])
    embedded = b"".join(b"Road." + line for line in road.splitlines(True) if b"Link" in line)
    original = testrun.replace(b"Road.FName", b"Other").replace(b"Examples", b"$dir=x") + embedded

    def read(data, folder):
        file = InfoFile(data)
        assert bytes(file) == data and dict(file.copy()) == dict(file)
        (folder / "run").write_bytes(data)
        Template(folder / "run").patched({"mu": 0.4, "speed_kph": 50, "steer_deg": 30, "dir": "y"})

    fuzz(read, [original], 200)


def test_answers_on_the_port():
    def read(data, folder):
        with (
            socket.create_server(("127.0.0.1", 0)) as server,
            CommandPort(server.getsockname()[1]) as port,
            server.accept()[0] as peer,
        ):
            peer.sendall(data)
            peer.shutdown(socket.SHUT_WR)
            port._status_command = "GetSimStatus"
            port.status() if b"-2" in data[:9] else port.try_call("Echo")

    fuzz(read, [b"O-2\r\n\r\n", b"\r\n", b"Eno such\r\ncommand\r\n\r\n"], 200)
