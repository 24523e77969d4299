"""Logs of CAN frames, in each container."""

import gzip
import struct

import asammdf
import can
import numpy as np
import polars as pl
import pytest

from simlog import SimlogError, import_paths
from simlog.logger.importers.can import asc, blf, mdf_frames, storing, traces
from simlog.logger.importers.can import frames as can_frames
from simlog.logger.importers.can.frames import TIME, Unread
from simlog.logger.importers.tables import text
from support.can_logs import CAR, WIDE_ID, chassis, decoded, frame, write_dbc, write_log
from support.fuzzing import fuzz, mutate
from support.manual import follow
from support.mat_files import write_mat

START = 1_700_000_000.0
ENDINGS = [".log", ".asc", ".blf", ".mf4", ".trc"]


@pytest.fixture
def dbc(tmp_path):
    return write_dbc(tmp_path / "car.dbc")


def mixed_frames():
    return [
        chassis(START, 3600),
        chassis(START + 0.01, 65535, gear=15),
        chassis(START + 0.02, 0, is_rx=False),
        frame(START + 0.03, 256, b"\x10\x27\xff"),
        frame(START + 0.04, 256, is_remote_frame=True, dlc=8),
        frame(START + 0.05, 256, bytes(8), is_extended_id=True),
        frame(START + 0.06, 0, is_error_frame=True),
        frame(START + 0.07, WIDE_ID, b"\1" + bytes(59) + struct.pack("<f", -1.5)),
        frame(START + 0.08, WIDE_ID, b"\2" + bytes(59) + b"\x09\0\0\0"),
        frame(START + 0.09, 0x77, b"\xab"),
    ]


@pytest.mark.parametrize("ending", ENDINGS[:-1])
def test_every_container_gives_the_same_signals(ending, dbc, tmp_path):
    run = decoded(write_log(tmp_path / f"a{ending}", mixed_frames()), dbc)
    rows = run.stream("Chassis")
    assert np.diff(rows["t_source_ns"]) == pytest.approx([10**7] * 3, abs=1000)
    assert rows["VehicleSpeed"].to_list() == [36, None, 0, 100]
    assert rows["VehicleSpeed.code"].to_list() == [None, 65535, None, None]
    assert rows["YawRate"].to_list() == [-0.2, -0.2, -0.2, None]
    assert rows["Gear"].to_list() == [3, None, 3, None]
    assert rows["Gear.text"].to_list() == [None, "GEAR_SNA", None, None]
    assert run.stream("Wide").select("First", "Second").rows() == [(-1.5, None), (None, 8)]
    info = run.manifest.streams["Chassis"]
    assert info.units == {"VehicleSpeed": "km/h", "YawRate": "deg/s"}
    assert info.details["labels"]["Gear"]["14"] == "R"
    counts = {"decoded": 6, "not_in_dbc": 2, "remote": 1, "error": 1}
    assert (run.status, run.manifest.details["can_frames"]) == ("complete", counts)
    raw = run.stream("raw_frames")
    assert raw.height == 10 and raw.row(-1)[2:] == (0x77, False, "data", b"\xab")
    assert "2 of 10 frames have no entry in the DBC" in run.manifest.notes[0]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_long_log_is_read_in_pieces_and_its_buses_stay_apart(ending, dbc, tmp_path, monkeypatch):
    for module, name, size in [
        (text, "HEAD_BYTES", 2000),
        (can_frames, "BLOCK_BYTES", 2000),
        (storing, "_BATCH_FRAMES", 100),
        (traces, "_BATCH_FRAMES", 64),
        (mdf_frames, "_FRAMES_IN_MEMORY", 64),
        (mdf_frames, "_MIN_BATCH_FRAMES", 1),
    ]:
        monkeypatch.setattr(module, name, size)
    frames = [chassis(START + n / 100, 100 * n, channel=1) for n in range(300)]
    frames += [chassis(START + 3, 65535, channel=1), chassis(START + 3, 700, channel=2)]
    run = decoded(write_log(tmp_path / f"a{ending}", frames), dbc)
    first, second = sorted(name for name in run.manifest.streams if name.startswith("Chassis@can"))
    assert run.stream(first)["VehicleSpeed"].to_list() == [*map(pytest.approx, range(300)), None]
    assert run.stream(second)["VehicleSpeed"].to_list() == [7]


def test_each_bus_can_have_its_own_dbc(dbc, tmp_path, cli):
    other = write_dbc(tmp_path / "body.dbc", CAR.replace("Chassis", "Door").replace("0.01,", "1,"))
    log = write_log(tmp_path / "a.log", [chassis(1, 100, channel=n) for n in (0, 1)])
    with pytest.raises(
        SimlogError, match=r"(?s)define the id 0x100 of can0 differently.*can0=body"
    ):
        decoded(log, dbc, other)
    cli("import", log, "--dbc", dbc, "--dbc", f"can1={other}")
    run = decoded(log)
    assert [run.stream(name)["VehicleSpeed"][0] for name in ("Chassis", "Door")] == [1, 100]


def test_a_corrected_dbc_replaces_the_run_and_keeps_its_mapping(dbc, tmp_path, logs):
    log = write_log(tmp_path / "a.log", [chassis(n / 10, 3600) for n in range(9)])
    decoded(log, dbc).update(mapping={"channels": {"speed": "Chassis:VehicleSpeed"}})
    assert import_paths(log, logs, dbc=dbc).imported[0].outcome == "known"
    write_dbc(dbc, CAR.replace("0.01,", "0.02,"))
    (again,) = import_paths(log, logs, dbc=dbc).imported
    assert (again.outcome, again.run.channels()["speed"][0]) == ("replaced", pytest.approx(20))


@pytest.mark.parametrize("ending", ENDINGS)
def test_without_its_dbc_a_log_asks_for_one(ending, tmp_path, logs):
    (folder := tmp_path / "day").mkdir()
    log = write_log(folder / f"a{ending}", [chassis(START + n, 1) for n in range(3)])
    assert "--dbc" in import_paths(folder, logs).failed[log].remedy
    with pytest.raises(SimlogError, match=r"none of its frames is in other.dbc.*0x100"):
        decoded(log, write_dbc(tmp_path / "other.dbc", CAR.replace("256", "257")))


def test_the_slips_of_an_edited_dbc_are_corrected(tmp_path):
    body = """
BO_ 4660 4WD: 8 ECU
 SG_ 0_100 : 0|8@1+ (1,0) [0|0] "s" Vector__XXX
CM_ "No semicolon"
CM_ SG_ 4660 "No signal";
VAL_ 4660 0_100 9 "SNA" ;
VAL_ 4660 Deleted 0 "off" ;
"""
    log = write_log(tmp_path / "a.log", [frame(n, WIDE_ID, bytes([n])) for n in (8, 9)])
    run = decoded(log, write_dbc(tmp_path / "a.dbc", body))
    assert run.stream("_4WD")["_0_100"].to_list() == [8, None]


@pytest.mark.parametrize("body", ["\nBO_ x", "", "\nBO_ 1 M: 99999999999 ECU\n"])
def test_a_bad_dbc_is_named(body, tmp_path):
    with pytest.raises(SimlogError, match=r"bad\.dbc"):
        decoded(
            write_log(tmp_path / "a.log", [chassis(1, 1)]), write_dbc(tmp_path / "bad.dbc", body)
        )


@pytest.mark.parametrize(
    "lines",
    [
        "(1.5) can0 100#100EFFE000000003\n(1.75) can0 20000004#0004000000000000\n"
        "(2.000000001) can0 100#200EFFE000000003_E R\n(2.5) can0 100#1\n(3.0) can0 100#R8\n",
        " (001.500000)  can0  100   [8]  10 0E FF E0 00 00 00 03   '#.......'\r\n"
        " (001.750000)  can0  20000004   [8]  00 04 00 00 00 00 00 00   ERRORFRAME\r\n"
        " (002.000000001)  can0  RX - -  100   [8]  20 0E FF E0 00 00 00 03\r\n"
        " (002.500000)  can0  100   [8]  10 0E\r\n"
        " (003.000000)  can0  100   [8]  remote request\r\n",
        "(1.5)  can0 100#100effe000000003 \n\n(1.75)  can0 20000004#0004000000000000 \n"
        "(2.000000001)  can0 100##1200EFFE000000003 \nDROPCOUNT\n(3.0)  can0 100#R \n",
    ],
)
def test_the_forms_of_candump(lines, dbc, tmp_path):
    (log := tmp_path / "a.log.gz").write_bytes(gzip.compress(lines.encode()))
    run = decoded(log, dbc)
    rows = run.stream("Chassis").select("t_source_ns", "VehicleSpeed").rows()
    assert rows == [(1_500_000_000, 36), (2_000_000_001, pytest.approx(36.16))]
    assert run.stream("raw_frames")["kind"].to_list() == ["data", "error", "data", "remote"]
    assert "Damaged frames are left out: 1." in run.manifest.notes


@pytest.mark.parametrize("stamp", ["", "(000.0{}0000)"])
def test_candump_without_a_clock_says_how_to_record(stamp, dbc, tmp_path):
    lines = (f" {stamp.format(n % 2)}  can0  100   [2]  10 0E\n" for n in range(40))
    (log := tmp_path / "a.txt").write_text("".join(lines))
    with pytest.raises(SimlogError, match="candump -l"):
        decoded(log, dbc)


def test_asc_with_relative_times_decimals_and_other_events(dbc, tmp_path):
    (log := tmp_path / "a.asc").write_bytes(
        "date Mo Mär 3 10:00:00 2025\nbase dec  timestamps relative\n"
        " 0.5 1  256  Rx d 2 16 14\n 0.25 1  Statistic: D 0 R 0\n 0.25 1  256  TxRq d 2 100 0\n"
        " 0.25 1  256  Tx d 2 100 0\n 0.25 1  Name  Rx d 1 1\n 0.5 1  256  Rx d 2 200 0\n"
        " 0.5 1  256  Rx d 2 200 10".encode("cp1252")
    )
    run = decoded(log, dbc)
    rows = run.stream("Chassis").select("t_source_ns", "VehicleSpeed").rows()
    assert rows == [(500_000_000, 36), (1_250_000_000, 1), (2_000_000_000, 2)]
    assert run.status == "truncated"
    assert "Damaged frames are left out: 1." in run.manifest.notes


def test_a_last_remote_frame_without_a_line_end_is_whole(dbc, tmp_path):
    (log := tmp_path / "a.asc").write_text("base hex\n 0.5 1 100 Rx d 2 10 0E\n 0.6 1 100 Rx r 8")
    run = decoded(log, dbc)
    assert run.status == "complete" and run.manifest.details["can_frames"]["remote"] == 1


@pytest.mark.parametrize("ending", [".log", ".asc", ".trc", ".blf"])
def test_a_cut_log_keeps_its_whole_frames_and_no_wrong_value(ending, dbc, tmp_path):
    options = {"max_container_size": 1000} if ending == ".blf" else {}
    frames = [chassis(START + n / 100, 0x1111, gear=0x13) for n in range(100)]
    whole = write_log(tmp_path / f"a{ending}", frames, **options).read_bytes()
    statuses = []
    for size in range(len(whole) * 3 // 4, len(whole) * 3 // 4 + 70, 3):
        (cut := tmp_path / f"cut{ending}").write_bytes(whole[:size])
        run = decoded(cut, dbc)
        rows = run.stream("Chassis")
        assert 50 < rows.height < 90
        assert {*rows["VehicleSpeed"]} - {None} == {43.69} and {*rows["Gear"]} - {None} == {3}
        statuses.append(run.status)
    assert "truncated" in statuses


def test_mdf_frames_beside_signals_and_with_an_embedded_dbc(dbc, tmp_path):
    log = write_log(tmp_path / "a.mf4", mixed_frames())
    with asammdf.MDF(log) as file:
        file.append([asammdf.Signal(np.ones(3), np.arange(3.0), name="v")], acq_name="analog")
        mixed = file.save(tmp_path / "mixed.mf4")
    run = decoded(mixed)
    assert list(run.manifest.streams) == ["analog", "raw_frames"]
    assert "--dbc" in run.manifest.notes[0]
    assert list(decoded(mixed, dbc).manifest.streams) == ["analog", "raw_frames", "Chassis", "Wide"]
    embedding = write_log(tmp_path / "b.mf4", mixed_frames(), database=dbc)
    assert decoded(embedding).stream("Chassis")["VehicleSpeed"][0] == 36


def test_a_real_candump(field_logs, logs):
    folder = field_logs / "can"
    (run,) = import_paths(folder / "candump.log", logs, dbc=folder / "candump.dbc").check().runs
    steering, speed = run.stream("ID_D0")["STEER_ANGLE"], run.stream("ID_D1")["SPEED"]
    assert (steering.count(), steering.sum()) == (2187, pytest.approx(-106410.7))
    assert (speed.count(), speed.sum()) == (2187, pytest.approx(12113.167))
    assert run.manifest.details["can_frames"]["not_in_dbc"] == 21580
    assert run.manifest.streams["raw_frames"].rows == 40_000


def test_a_real_unfinalised_mdf_whole_and_cut(field_logs, tmp_path):
    data, dbc = (field_logs / "can/canedge.MF4").read_bytes(), field_logs / "can/canedge.dbc"
    (log := tmp_path / "a.MF4").write_bytes(data)
    run = decoded(log, dbc)
    speed, ay = run.stream("gnss_speed")["Speed"], run.stream("gnss_imu")["AccelerationY"]
    assert (speed.count(), speed.max(), ay.count(), ay.max()) == (168, 7.449, 1669, 2.75)
    assert set(run.stream("raw_frames")["bus"]) == {"can1", "can2"}
    assert run.stream("raw_frames")["t_source_ns"].is_sorted()
    for lost_bytes in (5, 20_001):
        log.write_bytes(data[:-lost_bytes])
        kept = decoded(log, dbc).stream("raw_frames")
        assert kept.height > 2500
        assert kept.join(run.stream("raw_frames"), kept.columns, "anti").is_empty()


def test_fuzzed_logs_and_dbc_files(dbc, tmp_path):
    originals = {"car.dbc": dbc.read_bytes()}
    for ending in ENDINGS:
        options = {"compression_level": 0} if ending == ".blf" else {}
        path = write_log(tmp_path / f"a{ending}", mixed_frames(), **options)
        originals[path.name] = path.read_bytes()
    originals["packed.blf"] = write_log(tmp_path / "b.blf", mixed_frames()).read_bytes()
    originals["printed.log"] = b"".join(
        b" (00%d.500000)  can0  RX - -  100   [3]  10 0E FF   '...'\n" % n for n in range(5)
    )
    originals["decimal.asc"] = b"base dec  timestamps relative\n" + b" 0.5 1 256 Rx d 2 16 14\n" * 5
    originals["old.trc"] = b";$FILEVERSION=1.1\n;$STARTTIME=45000.5\n" + b"".join(
        b"  %d)  1%d.5  Rx  0100  2  10 0E\n" % (n, n) for n in range(1, 6)
    )
    truck = 'BO_ 2364540158 EEC1: 8 ECU\n SG_ Rpm : 24|16@1+ (0.125,0) [0|8031] "rpm" ECU\n'
    truck += 'BA_DEF_ "ProtocolType" STRING ;\nBA_ "ProtocolType" "J1939";\n'
    originals["car.dbc"] += truck.encode()
    originals["a.log"] += b"(1700000001.0) can0 0CF00400#FFFFFF00FEFFFFFF\n"
    names = list(originals)

    def read(data, folder):
        """The first byte says which of the files the rest is."""
        changed = names[data[0]]
        for name, content in (originals | {changed: data[1:]}).items():
            (folder / name).write_bytes(content)
        log = "a.log" if changed == "car.dbc" else changed
        import_paths(folder / log, folder / "logs", dbc=folder / "car.dbc").check()

    def change(data, rng):
        return data[:1] + mutate(data[1:], rng)

    tagged = [bytes([number]) + data for number, data in enumerate(originals.values())]
    fuzz(read, tagged, 150, change=change)


def test_the_page_can_be_followed(dbc, tmp_path):
    write_log(tmp_path / "bus.log", [chassis(START + n / 50, 3600) for n in range(50)])
    write_mat(tmp_path / "drive.mat", {"t": np.arange(50) / 50, "vx": np.ones(50)})
    printed = follow("log-formats.md", tmp_path)
    assert "Chassis:VehicleSpeed" in printed and "simlog map matlab-" in printed


@pytest.mark.parametrize("ending", [".asc", ".blf"])
def test_random_frames_are_those_that_python_can_reads(ending, tmp_path, monkeypatch):
    monkeypatch.setattr(can_frames, "BLOCK_BYTES", 3000)
    rng, sent = np.random.default_rng(0), []
    for number in range(500):
        size, extended = int(rng.choice([*range(9), 12, 48, 64])), bool(rng.random() < 0.3)
        # A payload may look like the start of a BLF object.
        data = (b"LOBJ" * 16)[:size] if rng.random() < 0.2 else rng.bytes(size)
        identifier, bus = int(rng.integers(2**29 if extended else 2**11)), int(rng.integers(3))
        kind = {rng.choice(["is_rx", "is_remote_frame", "is_error_frame"]): 0 < size < 3}
        time = START + number / 100
        sent.append(frame(time, identifier, data, bus, is_extended_id=extended, **kind))
    options = {"max_container_size": 999} if ending == ".blf" else {}
    log, unread = write_log(tmp_path / f"a{ending}", sent, **options), Unread()
    ours = pl.concat((blf.read_blf if options else asc.read_asc)(log, unread, lambda _: None))
    with can.LogReader(log) as reader:
        (theirs,) = traces.batches(iter(reader), Unread(), first_channel=1)
    assert ours.height == 500 and unread == Unread()
    assert ours.drop(TIME).equals(theirs.drop(TIME))
    assert (ours[TIME] - theirs[TIME]).abs().max() <= 1000
