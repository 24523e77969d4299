import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pytest

from simlog.logger.importers.carmaker.erg import Erg
from simlog.logger.importers.importing import import_paths
from simlog.logger.runs.catalog import list_runs
from simlog.scenarios.simulators import SimulatorLostError
from simlog.scenarios.simulators.carmaker import control
from simlog.scenarios.simulators.carmaker.runner import CarMaker, check_time_scale
from simlog.scenarios.sweep.driving import run_sweep
from simlog.scenarios.sweep.status import sweep_status
from simlog.scenarios.sweep.stored_cars import stored_cars
from simlog.schemas.errors import SimlogError
from support.carmaker import STOCK, StandIn, write_erg, write_outputs
from support.ros import Network, Unavailable
from support.runs import store

STEP = {"maneuver": "step-steer", "speed_kph": 60, "steer_deg": 30, "hold_s": 1}
GRID = {"vary": STEP | {"mu": [0.5, 0.7, 0.9]}}
GRID_FILE = '[vary]\nmaneuver = "step-steer"\nspeed_kph = 60\nhold_s = 1\nmu = [0.5, 0.9]\n'


def sweep(carmaker, logs, grid=GRID, **options):
    return run_sweep(grid, logs, CarMaker(carmaker.project, port=carmaker.port, **options))


def states(result):
    return [one.state for one in result.cells]


def answers(*replies):
    left = iter(replies)

    def ask(question):
        ask.questions.append(question)
        return next(left)

    ask.questions = []
    return ask


def test_the_command_drives_a_grid_once_and_restores_carmakers_settings(
    carmaker, cli, tmp_path, logs
):
    (tmp_path / "grid.toml").write_text(GRID_FILE)
    options = ("grid.toml", "--sim", "carmaker", "--project", carmaker.project, "--json")
    for driven in (2, 0):
        done = json.loads(cli("scenarios", "run", *options, "--port", carmaker.port).stdout)
        assert (done["driven"], done["done"]) == (driven, 2)
    assert json.loads(cli("scenarios", "status", *options).stdout)["done"] == 2
    assert (len(carmaker.started), carmaker.named, carmaker.quantities) == (2, {}, STOCK)
    for run in list_runs(logs).runs:
        assert (run.manifest.source, run.manifest.simulated) == ("carmaker", True)
        assert (run.tags["car"], run.tags["outcome"]) == ("Examples/DemoCar", "ok")
        assert run.channels()["mu"][0] == pytest.approx(run.tags["mu"])
        assert {"roll_rate", "vx", "vy"} <= set(run.channels().columns)
        assert str(tmp_path) not in run.manifest.model_dump_json()


@pytest.mark.parametrize("version", [10, 15])
def test_the_exported_files_drive_as_the_maneuver_itself_does(carmaker, logs, version):
    grid = {"vary": {"maneuver": "fishhook", "mu": 0.8, "speed_kph": 50, "steer_deg": 90}}
    sweep(carmaker, logs, grid, carmaker_version=version)
    run_sweep(grid, logs, workers=0)
    names = ["ax", "ay", "roll_rate", "yaw_rate", "steering_wheel_angle", "vx", "roll", "sideslip"]
    through_files, direct = (run.channels(names, rate=20) for run in list_runs(logs).runs)
    assert through_files.schema == direct.schema
    assert np.allclose(through_files.to_numpy(), direct.to_numpy(), atol=0.02, equal_nan=True)


def test_courses_tracks_and_j_turns_reach_their_speed_and_friction(carmaker, logs):
    names = ["lane-change", "slalom-36", "j-turn", "race-track"]
    grid = {"vary": {"maneuver": names, "mu": 0.6, "speed_kph": 40}}
    assert states(sweep(carmaker, logs, grid)) == ["done"] * 4


def test_a_result_imported_later_has_its_cells_tags(carmaker, logs, tmp_path):
    cell = sweep(carmaker, logs, {"vary": STEP}).cells[0].cell
    (run,) = import_paths(carmaker.project / "SimOutput", tmp_path / "other").check().runs
    assert run.manifest.cell == cell.id
    assert run.tags.items() >= (cell.tags | {"car": "Examples/DemoCar"}).items()


def test_a_real_template_is_driven_and_old_named_values_do_not_reach_it(carmaker, logs, cm_samples):
    carmaker.named = {"SteerAng": "77"}
    grid = {"vary": {"maneuver": "it's [StopSim] {", "mu": 0.8, "speed_kph": 40}}
    result = sweep(carmaker, logs, grid, template=cm_samples / "cm6_SteerStep.testrun")
    assert states(result) == ["done"]
    (run,) = list_runs(logs).runs
    assert np.degrees(run.channels()["steering_wheel_angle"].max()) == pytest.approx(10)
    assert run.tags["car"] == "Examples_FS/FS_RaceCar_TM"
    assert ("StopSim",) not in carmaker.calls


def test_a_changed_vehicle_or_template_is_not_mistaken_for_done(carmaker, logs, cm_samples):
    template, car = carmaker.project / "Data/TestRun/step", carmaker.project / "Data/Vehicle/Mine"
    template.write_bytes((cm_samples / "cm6_SteerStep.testrun").read_bytes())
    car.parent.mkdir()
    car.write_text("Body.mass = 1300")
    options, grid = {"template": "step", "vehicle": "Mine"}, {"vary": {"mu": 0.8}}
    for changed in (car, template):
        assert sweep(carmaker, logs, grid, **options).driven == 1
        changed.write_text(changed.read_text() + "Other = 1\n")
        assert states(sweep_status(grid, logs, CarMaker(carmaker.project, **options))) == [
            "waiting"
        ]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("does not load", 'answered "failed"'),
        ("does not start", "did not start"),
        ("never ends", "still running after 1 s"),
        ("is stopped", "stopped before its end"),
        ("saves nothing", "saved no result"),
        ("hangs up", "closed the connection"),
    ],
)
def test_one_failing_cell_stops_no_other_and_is_driven_next_time(
    carmaker, logs, monkeypatch, fault, cause
):
    monkeypatch.setattr(control, "_SAVE_S", 0.2)
    sweep(carmaker, logs, {"vary": STEP})  # Loads the compiled code, which is slow.
    carmaker.faults["mu0p7"] = fault
    result = sweep(carmaker, logs, timeout_s=1, answer_s=30)
    assert states(result) == ["done", "failed", "done"]
    assert cause in result.cells[1].reason
    assert sweep(carmaker, logs).driven == 1


@pytest.mark.parametrize(
    ("fault", "cause"), [("crashes", "fatal error"), ("has no licence", "waiting for a licence")]
)
def test_a_carmaker_that_cannot_go_on_ends_the_sweep(carmaker, logs, fault, cause):
    sweep(carmaker, logs, {"vary": STEP | {"mu": 0.5}})
    carmaker.faults["mu0p7"] = fault
    with pytest.raises(SimulatorLostError, match=cause):
        sweep(carmaker, logs, answer_s=1)
    assert (len(list_runs(logs).runs), len(carmaker.started)) == (1, 2)


@pytest.mark.parametrize("fault", [None, "hangs up", "crashes"])
def test_the_users_output_list_and_overrides_are_as_before_a_sweep(carmaker, logs, fault):
    carmaker.outputs = carmaker.outputs.with_name("Mine")
    write_outputs(carmaker.outputs.with_suffix(".default"), STOCK)
    write_outputs(carmaker.outputs, [*STOCK, "Added.Since"], slow=["Car.RollVel"])
    carmaker.outputs.write_bytes(carmaker.outputs.read_bytes().replace(b"\n", b"\r\n"))
    before = {path: path.read_bytes() for path in carmaker.outputs.parent.iterdir()}
    named, keys = {"Note": "it's [StopSim] {"}, {"Vehicle:Body.mass": "1500"}
    carmaker.named, carmaker.keys, carmaker.save_mode = dict(named), dict(keys), "hist_10"
    carmaker.faults["mu0p9"] = fault
    with suppress(SimulatorLostError):
        sweep(carmaker, logs)
    assert "vy" in list_runs(logs).runs[0].channels().columns
    assert {path: path.read_bytes() for path in carmaker.outputs.parent.iterdir()} == before
    assert (carmaker.named, carmaker.keys, carmaker.save_mode) == (named, keys, "hist_10")
    assert ("SaveMode", "hist_10s") in carmaker.calls


def test_a_killed_sweep_loses_no_quantity_and_the_next_one_takes_out_its_own(
    carmaker, logs, monkeypatch
):
    with monkeypatch.context() as killed:
        killed.setattr(control.SimulationControl, "close", lambda self: self.port.close())
        sweep(carmaker, logs, {"vary": STEP})
    assert set(carmaker.quantities) > set(STOCK)
    carmaker.outputs.write_text(carmaker.outputs.read_text().replace("\tTime\n", "\tTime\n\tNew\n"))
    sweep(carmaker, logs, {"vary": STEP | {"mu": 0.5}})
    assert carmaker.quantities == ["Time", "New", *STOCK[1:]]


@pytest.mark.parametrize(
    ("place", "answer_s", "loads"), [("vehicle", 30, 0), ("editor", 30, 1), ("editor", 1, 1)]
)
def test_unsaved_edits_end_the_sweep_and_are_kept(carmaker, logs, place, answer_s, loads):
    carmaker.unsaved, carmaker.named = place, {"Mine": "1"}
    with pytest.raises(SimulatorLostError, match="unsaved edits"):
        sweep(carmaker, logs, answer_s=answer_s)
    assert (carmaker.unsaved, carmaker.named, carmaker.quantities) == (place, {"Mine": "1"}, STOCK)
    assert sum(call[0] == "LoadTestRun" for call in carmaker.calls) == loads


def test_mishaps_are_kept_and_tagged(carmaker, logs):
    carmaker.faults = {"mu0p5": "ignores friction", "mu0p7": "leaves the road"}
    rejected, errored, fine = sweep(carmaker, logs).cells
    assert (rejected.state, rejected.reason) == ("rejected", "mu is 1, not 0.5")
    assert (errored.outcome, fine.outcome) == ("simulator-error", "ok")


def test_someone_elses_simulation_is_left_running(carmaker, logs):
    carmaker.status = 0
    with pytest.raises(SimulatorLostError, match="not for this sweep"):
        sweep(carmaker, logs, answer_s=0.5)
    assert {call[0] for call in carmaker.calls} == {"ProjectInfo", "GetSimStatus"}


def test_another_open_project_is_named(carmaker, logs, tmp_path):
    (tmp_path / "other/Data").mkdir(parents=True)
    with pytest.raises(SimulatorLostError, match=r"has the project .* open"):
        run_sweep(GRID, logs, CarMaker(tmp_path / "other", port=carmaker.port))


def test_a_version_without_the_optional_commands_works(tclsh, project, logs):
    lacking = ["GetSimStatus", "SimInfo", "ProjectInfo", "KeyValue", "WaitForStatus"]
    lacking += ["GUI", "HIL", "OutQuantsGetFName"]
    with StandIn(project, without=lacking) as carmaker:
        assert states(sweep(carmaker, logs)) == ["done"] * 3


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_ctrl_c_stops_the_simulation_and_the_next_sweep_does_the_rest(carmaker, cli, tmp_path):
    (tmp_path / "grid.toml").write_text(GRID_FILE)
    carmaker.faults["mu0p9"] = "never ends"
    words = ["scenarios", "run", "grid.toml", "--sim", "carmaker", "--port", str(carmaker.port)]
    words += ["--project", carmaker.project]
    with subprocess.Popen(
        [sys.executable, "-m", "simlog", *words],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        while process.poll() is None and (len(carmaker.started), carmaker.status) != (2, 0):
            time.sleep(0.02)
        process.send_signal(signal.SIGINT)
    assert (carmaker.status, carmaker.quantities) == (-2, STOCK)
    assert "Drove 1 cell " in cli(*words).stdout


def test_a_person_starts_repeats_skips_and_quits(carmaker, logs, cm_samples):
    grid = {"vary": {"mu": [0.5, 0.7, 0.9], "speed_kph": 40, "direction": "cw"}}
    template = cm_samples / "cm6_SteerStep.testrun"
    carmaker.faults["mu0p5"] = "is stopped"
    ask = answers("", "r", "what", "", "", "S", "quit")
    with pytest.raises(SimulatorLostError, match="the driver ended the sweep"):
        sweep(carmaker, logs, grid, template=template, manual=ask)
    assert "mu=0.5  speed_kph=40  direction=cw" in ask.questions[0]
    (run,) = list_runs(logs).runs
    assert (run.tags["driven_by"], run.tags["direction"]) == ("person", "cw")
    assert len(carmaker.started) == 2

    carmaker.faults["mu0p7"] = "is stopped"  # A person ends a drive with the Stop button.
    assert sweep(carmaker, logs, grid, template=template, manual=answers(*[""] * 4)).driven == 2


def test_manual_prompts_at_the_command_line_and_needs_a_template(carmaker, tmp_path, cm_samples):
    with pytest.raises(SimlogError, match="IPGDriver would drive"):
        sweep(carmaker, tmp_path / "logs", manual=True)
    (tmp_path / "grid.toml").write_text("[vary]\nmu = [0.5, 0.9]\n")
    words = ["scenarios", "run", "grid.toml", "--sim", "carmaker", "--port", str(carmaker.port)]
    words += ["--project", carmaker.project, "--template", cm_samples / "cm6_SteerStep.testrun"]
    done = subprocess.run(
        [sys.executable, "-m", "simlog", *words, "--manual"],
        cwd=tmp_path,
        input="\n",  # Then nobody answers: this drive is kept, and no other begins.
        capture_output=True,
        text=True,
    )
    assert "Next: mu=0.9" in done.stdout
    assert "the driver ended the sweep" in done.stderr
    assert len(list_runs(tmp_path / "logs").runs) == len(carmaker.started) == 1


def test_mapped_topics_are_recorded_from_the_first_message_on_simulation_time(
    tclsh, project, tmp_path, logs
):
    (tmp_path / "grid.toml").write_text(GRID_FILE)
    fields = enumerate(["vx", "ay", "yaw_rate", "mu"])
    lines = [f'{name} = "/carmaker/state:data[{at}]"' for at, name in fields]
    (tmp_path / "map.toml").write_text("\n".join(["[channels]", *lines]))
    try:
        network = Network(tmp_path)
    except Unavailable as reason:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(reason))
    with network:
        port = network.python("-m", "support.carmaker", project, stderr=None).stdout.readline()
        words = ["scenarios", "run", "grid.toml", "--sim", "carmaker", "--port", int(port)]
        process = network.simlog(*words, "--project", project, "--mapping", "map.toml")
        out, err = process.communicate(timeout=120)
    assert "2 done" in out, err
    saved = import_paths(project / "SimOutput", tmp_path / "ergs").check().runs
    for run, erg in zip(list_runs(logs).runs, saved, strict=True):
        assert run.stream("/carmaker/state").height == erg.stream("erg").height
        got, truth = run.channels(["ay", "mu"]), erg.channels(["ay", "mu"])
        assert got["episode"].n_unique() == 1
        assert got["t_ns"][-1] == pytest.approx(truth["t_ns"][-1], abs=2e7)
        assert got["ay"].max() == pytest.approx(truth["ay"].max())
        assert (run.manifest.source, run.tags["car"]) == ("carmaker", "Examples/DemoCar")


def test_a_recording_on_wall_time_must_last_as_long_as_the_simulation(tmp_path, logs):
    erg = Erg(write_erg(tmp_path / "a.erg", {"Time": np.arange(2000) / 100}))

    def recorded(name, seconds):
        stream = {
            "t_receive_ns": np.linspace(0, seconds * 1e9, 200).astype(int),
            "vx": np.ones(200),
        }
        return store(logs, {"state": stream}, name)

    check_time_scale(recorded("real-time", 20.2), erg, notes := [])
    assert not notes
    with pytest.raises(SimlogError, match=r"20.0 s of simulation lasted 5.0 s"):
        check_time_scale(recorded("fast", 5), erg, notes)


def test_a_vehicle_whose_tyre_file_is_edited_is_another_car(carmaker, logs):
    data, head = carmaker.project / "Data", "#INFOFILE1.1 - Do not remove this line!\n"
    for folder in ("Vehicle", "Tire"):
        (data / folder).mkdir(exist_ok=True)
    (data / "Vehicle/Mine").write_text(f"{head}Body.mass = 1300\nTire.0 = Slick\n")
    grid, runs = {"vary": STEP | {"car": "Mine"}}, []
    for grip, driven in ((1.0, 1), (1.0, 0), (1.2, 1), (1.2, 0), (1.0, 0)):
        (data / "Tire/Slick").write_text(f"{head}# saved {len(runs)} times\nLMUY = {grip}\n")
        result = sweep(carmaker, logs, grid)
        assert (states(result), result.driven) == (["done"], driven)
        runs.append(result.cells[0].run)
    old, new = stored_cars(logs)
    assert (old.runs, old.current, new.runs, new.current) == ([runs[0]], 1, [runs[2]], 0)
    assert {"Tire/Slick:", "+LMUY = 1.2"} <= set(old.differences(new))


def test_tyres_that_a_template_fits_are_part_of_the_car(carmaker, logs, cm_samples):
    data, head = carmaker.project / "Data", "#INFOFILE1.1 - Do not remove this line!\n"
    for folder in ("Vehicle", "Tire"):
        (data / folder).mkdir(exist_ok=True)
    (data / "Vehicle/Mine").write_text(f"{head}Body.mass = 1300\n")
    testrun = (cm_samples / "cm6_SteerStep.testrun").read_bytes()
    (data / "TestRun/step").write_bytes(testrun.replace(b"Tire.0 =", b"Tire.0 = Wet"))
    options, grid = {"template": "step", "vehicle": "Mine"}, {"vary": {"mu": 0.8}}
    for grip, driven in ((1.0, 1), (1.0, 0), (0.7, 1)):
        (data / "Tire/Wet").write_text(f"{head}LMUY = {grip}\n")
        assert sweep(carmaker, logs, grid, **options).driven == driven
    old, new = stored_cars(logs)
    assert "+LMUY = 0.7" in old.differences(new)
