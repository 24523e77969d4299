"""MATLAB's files, in the layouts that people and programs save."""

from contextlib import nullcontext
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io

from simlog import export_run, import_paths
from simlog.logger.importers.matlab import variables
from simlog.logger.importers.matlab.importer import MatlabImporter
from simlog.logger.importers.protocol import ImportContext, SourceFiles
from simlog.logger.runs.staged import StagedRun
from simlog.schemas.exports import MAT_RECORD
from simlog.schemas.run import RunManifest
from support.fuzzing import fuzz
from support.mat_files import write_mat
from support.tables import imported, write_csv

SCIPY_FILES = Path(scipy.io.matlab.__file__).parent / "tests" / "data"
T, SLOW = np.arange(1000) / 100, np.arange(100) / 10
EMPTY = np.zeros((0, 0))


def column(values):
    return np.reshape(values, (-1, 1))


def simulink_signal(label, values):
    return {"values": values, "dimensions": 1.0, "label": label}


def controldesk_signal(name, path, raster, data):
    return {"Name": name, "Path": path, "XIndex": raster, "Unit": "m/s", "Data": data}


LAYOUTS = {
    "vectors": {
        "t": T,
        "vx": column(2 * T),
        "gear": np.full(1000, 3, "i1"),
        "acc": np.stack([T, -T, 3 * T]),
        "t_gps": column(SLOW),
        "fix": SLOW > 5,
        "mass": 1724.0,
        "driver_note": "wet",
        "gains": np.array([1.0, np.inf]),
        "pictures": np.zeros((4, 5, 6)),
    },
    "structs": {
        "log": {
            "time": T,
            "car": {"vx": 2 * T},
            "imu": {"time": T + 0.005, "ay": -T, "units": {"ay": "g"}},
            "Speed": {"Time": SLOW, "Value": 3 * SLOW, "Units": "km/h"},
        },
        "runs": ({"t": T, "v": T}, {"t": SLOW, "v": -SLOW}),
    },
    "records": {
        "rows": tuple(
            {"t": n / 10, "pos": {"x": 2.0 * n}, "g": np.array([n, -n, 0.0]), "mode": "DN"[n % 2]}
            for n in range(30)
        ),
        "sheet": {"data": np.stack([T, 5 * T], 1), "names": ["time", "v"], "units": ["s", "mph"]},
    },
    "simulink": {
        "tout": column(SLOW),
        "out": {
            "time": column(T),
            "signals": (
                simulink_signal("<vx>", column(2 * T)),
                simulink_signal("", np.stack([T, -T], 1)),
                simulink_signal("R", np.array([[T, 3 * T], [2 * T, 4 * T]])),
                simulink_signal("yaw [deg]", T.reshape(1, 1, -1)),
            ),
            "blockName": "car/To Workspace",
        },
        "roll": {"time": EMPTY, "signals": simulink_signal("", column(-SLOW))},
    },
    "dspace": {
        "rec1": {
            "X": tuple({"Name": "", "Unit": "s", "Data": times} for times in (T, SLOW)),
            "Y": (
                controldesk_signal("Out1", "Model Root/Car/vx", 1, 2 * T),
                controldesk_signal("v_gps", "Model Root/Labels", 2, 2 * SLOW),
            ),
        }
    },
}


@pytest.fixture(scope="module", params=["6", "7", "7.3"])
def runs(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mat")
    for name, layout in LAYOUTS.items():
        write_mat(folder / f"{name}.mat", layout, request.param)
    report = import_paths(folder, folder / "logs").check()
    return {item.path.stem: item.run for item in report.imported}


def row(run, stream, number=10):
    return pytest.approx(run.stream(stream).row(number, named=True))


def test_vectors_of_one_length_share_a_stream_however_they_lie(runs):
    run = runs["vectors"]
    wide = {"acc(1)": 0.1, "acc(2)": -0.1, "acc(3)": 0.3}
    assert row(run, "t") == {"t": 0.1, "vx": 0.2, "gear": 3} | wide
    assert row(run, "t_gps", 60) == {"t_gps": 6, "fix": 1}
    constants = {"mass": 1724, "driver_note": "wet", "gains": [1, "inf"]}
    assert run.manifest.details["constants"] == constants
    assert "pictures (4x5x6 array)" in run.manifest.notes[0]


def test_a_signal_takes_the_nearest_time_of_its_length(runs):
    run = runs["structs"]
    assert row(run, "log") == {"time": 0.1, "car.vx": 0.2}
    assert row(run, "log.imu") == {"time": 0.105, "ay": -0.1}
    assert row(run, "log.Speed") == {"Time": 1, "Speed": 3}
    assert row(run, "runs(2)") == {"t": 1, "v": -1}
    units = [run.manifest.streams[name].units for name in ("log.imu", "log.Speed")]
    assert units == [{"ay": "g"}, {"Speed": "km/h"}]


def test_a_struct_for_each_sample_and_a_matrix_with_names(runs):
    run = runs["records"]
    wide = {"g(1)": 11, "g(2)": -11, "g(3)": 0}
    assert row(run, "rows", 11) == {"t": 1.1, "pos.x": 22, "mode": "N"} | wide
    assert row(run, "sheet") == {"time": 0.1, "v": 0.5}
    assert run.manifest.streams["sheet"].units == {"time": "s", "v": "mph"}


def test_simulinks_structures_have_their_labels_and_need_no_time_in_a_mapping(runs):
    run = runs["simulink"]
    wide = {"signals(2)(1)": 0.1, "signals(2)(2)": -0.1} | {f"R({n})": n / 10 for n in (1, 2, 3, 4)}
    assert row(run, "out") == {"t_source_ns": 1e8, "time": 0.1, "vx": 0.2, "yaw [deg]": 0.1} | wide
    assert row(run, "workspace") == {"t_source_ns": 1e9, "tout": 1, "roll": -1}
    run.update(mapping={"channels": {"vx": "vx", "yaw": "yaw"}})
    assert run.channels(["vx", "yaw"]).row(100)[2:] == pytest.approx((2, np.radians(1)))


def test_controldesk_has_a_stream_for_each_raster(runs):
    run = runs["dspace"]
    assert row(run, "rec1.X(1)") == {"t_source_ns": 1e8, "time": 0.1, "vx": 0.2}
    assert row(run, "rec1.X(2)") == {"t_source_ns": 1e9, "time": 1, "v_gps": 2}
    assert run.manifest.streams["rec1.X(2)"].units["v_gps"] == "m/s"


@pytest.mark.parametrize("shape", [(700,), (700, 3), (3, 700), (2, 3, 700)])
def test_a_large_hdf5_array_is_copied_in_slabs(shape, tmp_path, monkeypatch):
    monkeypatch.setattr(variables, "_SLAB_BYTES", 1000)
    monkeypatch.setattr(variables, "_limits", lambda size: nullcontext())
    values = np.random.default_rng(0).random(shape)
    path, spool = write_mat(tmp_path / "a.mat", {"a": values}, "7.3"), tmp_path / "spool"
    stored = variables.read_variables((path, "7.3", spool)).variables["a"]
    assert (np.fromfile(spool).reshape(stored.shape, order="F").squeeze() == values).all()


def test_objects_are_named_with_the_line_that_saves_them(tmp_path, logs):
    def add_object(path, name, kind):
        with h5py.File(path, "r+") as file:
            file[name] = np.array([[0xDD000000, 2, 1, 1, 1, 1]], "u4")
            file[name].attrs.update(MATLAB_class=np.bytes_(kind), MATLAB_object_decode=3)

    add_object(write_mat(tmp_path / "a.mat", {"s": {"t": T}}, "7.3"), "s/vx", "timeseries")
    add_object(
        write_mat(tmp_path / "b.mat", {}, "7.3"), "logsout", "Simulink.SimulationData.Dataset"
    )
    report = import_paths(tmp_path, logs)
    assert "s.vx (timeseries) cannot be read" in report.runs[0].manifest.notes[0]
    assert "s.vx.Data" in report.runs[0].manifest.notes[0]
    assert "extractTimetable(logsout)" in report.failed[tmp_path / "b.mat"].remedy


def test_files_that_matlab_wrote_in_each_version_and_byte_order(logs):
    files = [
        path
        for pattern in ("testdouble_*", "testhdf5_*", "testmatrix_*", "testobject_*", "corrupted_*")
        for path in SCIPY_FILES.glob(pattern)
    ]
    report = import_paths(files, logs)
    assert len(report.imported) == 11
    for item in report.imported:
        first = item.run.stream("workspace").to_series().to_list()
        expected = [1, 2, 3, 4, 5] if "matrix" in item.path.name else np.arange(9) * np.pi / 4
        assert first == pytest.approx(expected)
    for path, error in report.failed.items():
        assert ("testobject (inline)" if "object" in path.name else "damaged") in str(error)


def test_real_drives(field_logs, logs):
    expected = {
        "RAMP_STEER_L": (27999, 16458.377),
        "SINE_STEER_IS": (29999, 1256.984),
        "STEP_STEER": (3999, 1690.924),
    }
    found = {}
    for item in import_paths(field_logs / "matlab", logs).check().imported:
        yaw_rate = item.run.stream(item.path.stem)["yaw_rate"]
        found[item.path.stem] = (yaw_rate.count(), round(yaw_rate.sum(), 3))
    assert found == expected


def test_a_cut_file_keeps_its_whole_variables_and_a_crash_costs_only_its_file(tmp_path, logs):
    plain = {"t": T, "v": 2 * T, "w": np.sin(T)}
    for version in ("4", "7", "7.3"):
        path = write_mat(tmp_path / f"cut{version}.mat", plain, version)
        path.write_bytes(path.read_bytes()[:-100])
    data = bytearray(write_mat(tmp_path / "a.mat", plain, "6").read_bytes())
    data[176] = 0  # The first array's type of number, on which scipy reads a null pointer
    (tmp_path / "a.mat").write_bytes(data)
    (tmp_path / "material.mat").write_text("%YAML 1.1")
    report = import_paths(tmp_path, logs)
    assert sorted(path.name for path in report.failed) == ["a.mat", "cut4.mat", "cut7.3.mat"]
    assert all("damaged" in error.problem for error in report.failed.values())
    assert report.skipped == [tmp_path / "material.mat"]
    (run,) = report.runs
    assert (run.status, run.stream("workspace").columns) == ("truncated", ["t", "v"])


def test_fuzzed_files(tmp_path):
    small = {
        "t": T[:20],
        "out": {"time": T[:9], "signals": (simulink_signal("a", T[:9]),) * 2},
        "rows": LAYOUTS["records"]["rows"][:4],
        "cell": ["a", T[:3]],
    }
    originals = [write_mat(tmp_path / "a.mat", small, v).read_bytes() for v in ("6", "7", "7.3")]
    originals.append(write_mat(tmp_path / "a.mat", {"t": T[:20], "a": "b"}, "4").read_bytes())
    signal, short = controldesk_signal("Out1", "Root/vx", 1, T[:5]), np.stack([T[:5]] * 2, 1)
    desk = {"X": {"Name": "", "Unit": "s", "Data": T[:5]}, "Y": (signal,) * 2}
    others = {"rec": desk, "sheet": {"data": short, "names": ["time", "v"], "units": ["s", "g"]}}
    originals.append(write_mat(tmp_path / "a.mat", others, "6").read_bytes())
    table = write_csv(tmp_path / "a.csv", {"t": T[:5], "v": T[:5], "note": [*"abcde"]})
    export_run(imported(table, tmp_path / "logs"), tmp_path / "out.mat", stream="table")
    exported = scipy.io.loadmat(tmp_path / "out.mat", variable_names=["t", "v", "note", MAT_RECORD])
    scipy.io.savemat(tmp_path / "a.mat", {k: v for k, v in exported.items() if k[0] != "_"})
    originals.append((tmp_path / "a.mat").read_bytes())
    contexts = []  # One worker serves all rounds, as it does all files of a folder.

    def read(data, folder):
        contexts[:] = contexts or [ImportContext(None, [])]
        (path := folder / "a.mat").write_bytes(data)
        with StagedRun(folder, RunManifest(id="a", source="matlab")) as staged:
            MatlabImporter().fill(SourceFiles(path, [path]), staged, contexts[0])

    fuzz(read, originals, 100)
