import io
import math

import pyarrow as pa
import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from PIL import Image
from rosbags.highlevel import AnyReader

from simlog import Recorder, export_run, read_bag
from simlog.logger.exporters.mcap_file import write_mcap
from simlog.logger.runs.staged import StagedRun
from simlog.schemas.mapping import load_mapping
from simlog.schemas.run import RunManifest, StreamInfo
from support.bags import imu_messages, write_db3


def read_with_both(path, topic=None):
    """The messages as each of the two public readers decodes them."""
    with path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        first = [decoded for *_, decoded in reader.iter_decoded_messages(topic)]
    with AnyReader([path]) as reader:
        messages = reader.messages([c for c in reader.connections if topic in (None, c.topic)])
        return first, [reader.deserialize(raw, c.msgtype) for c, _, raw in messages]


def python_run(logs, name, columns, kind="table"):
    with StagedRun(logs, RunManifest(source="python")) as staged:
        staged.declare(name, StreamInfo(kind=kind))
        staged.write(name, pa.table(columns))
        return staged.commit("made")


@pytest.mark.parametrize(
    "bag",
    [
        "vehicle_steer_imu_db3",
        "all_types_mcap",
        "custom_types_jazzy_mcap",
        "rosbag2_cdr_test_db3",
        "file_zstd_db3",
        "radar_custom_type_db3",
        "rosbag2_services_mcap",
    ],
)
def test_a_ros_stream_comes_back_as_it_was_recorded(samples, tmp_path, imported, bag):
    run, path = imported(samples / "ros2" / bag), tmp_path / "out.mcap"
    for name, info in run.manifest.streams.items():
        write_mcap(run, path, stream=name)
        back = imported(path)
        assert back.reader.read(name) == run.reader.read(name)
        assert back.manifest.streams[name].type == info.type
        # Neither reader can decode a type without a definition, nor any service's events.
        if info.type in run.manifest.definitions and "/srv/" not in info.type:
            assert [len(messages) for messages in read_with_both(path)] == [info.rows] * 2


def test_messages_that_did_not_decode_are_exported_unchanged(tmp_path, imported):
    messages = imu_messages(3)
    messages[1] = (*messages[1][:3], b"\0\1\0\0short")
    write_mcap(imported(write_db3(tmp_path / "a.db3", messages)), tmp_path / "out.mcap", "/imu")
    with (tmp_path / "out.mcap").open("rb") as file:
        written = [(m.log_time, m.data) for *_, m in make_reader(file).iter_messages()]
    assert written == [message[2:] for message in messages]


def test_channels_come_back_as_channels(tmp_path, imported):
    run, path = imported(write_db3(tmp_path / "a.db3", imu_messages(3))), tmp_path / "out.mcap"
    channels = {"t_ns": [0, 10**7, 2 * 10**7], "episode": [0] * 3, "ay": [1.0, None, 3.0]}
    channels |= {"gear": [1, 2, 2]}
    write_mcap(run, path, channels=pa.table(channels))
    for messages in read_with_both(path, "/simlog/channels"):
        assert [(m.t_ns, m.gear) for m in messages] == [(0, 1), (10**7, 2), (2 * 10**7, 2)]
        assert math.isnan(messages[1].ay)
    back = imported(path)
    assert back.manifest.mapping.channels["ay"].gravity
    assert back.channels(["ay", "gear"]).to_dict(as_series=False) == channels


def test_any_table_is_exported_as_a_type_of_its_own(tmp_path, logs):
    columns = {
        "t_receive_ns": [5, 6],
        "Car.v [m/s]": [1.5, None],
        "car_v_m_s": [1, None],
        "2nd": ["a", None],
        "class": [True, False],
        "header": [[1.0, 2.0], None],
        "blob": [b"ab", None],
        "nested": [{"a": [1]}, None],
    }
    write_mcap(python_run(logs, "My Table", columns), tmp_path / "out.mcap", "My Table")
    for first, second in read_with_both(tmp_path / "out.mcap"):
        assert (first.car_v_m_s, first.car_v_m_s_2, first.field_2nd) == (1.5, 1, "a")
        assert (first.field_class, list(first.header_2), bytes(first.blob)) == (True, [1, 2], b"ab")
        assert (first.nested, second.header.stamp.nanosec) == ('{"a": [1]}', 6)
        assert math.isnan(second.car_v_m_s_2)
        assert (second.field_2nd, len(second.header_2)) == ("", 0)


def test_frames_are_exported_as_compressed_images(tmp_path, logs, imported):
    Image.new("RGB", (4, 3), "red").save(file := io.BytesIO(), "jpeg")
    run = python_run(logs, "cam", {"t_receive_ns": [5], "image": [file.getvalue()]}, "frames")
    write_mcap(run, tmp_path / "out.mcap", "cam")
    for (message,) in read_with_both(tmp_path / "out.mcap"):
        assert (message.format, bytes(message.data)) == ("jpeg", file.getvalue())
    assert (
        imported(tmp_path / "out.mcap").reader.read("/cam")["image"][0].as_py() == file.getvalue()
    )


def test_rows_that_are_timed_by_their_rate_keep_counting_through_a_long_export(tmp_path, logs):
    with Recorder(logs, mapping={"time": {"rate_hz": 100}}) as recorder:
        recorder.write("state", pa.table({"vx": [1.0] * 20_000}))
    write_mcap(recorder.run, tmp_path / "a.mcap", "state")
    stamps = read_bag(tmp_path / "a.mcap")["/state"]["t_header_ns"]
    assert stamps.to_pylist() == list(range(0, 200 * 10**9, 10**7))


@pytest.mark.parametrize("stream", [None, "camera"])
def test_a_recorder_s_pictures_come_along(tmp_path, logs, imported, stream):
    pictures = []
    with Recorder(logs) as recorder:
        for step in range(5):
            Image.new("RGB", (8, 4), (step, 0, 0)).save(file := io.BytesIO(), "png")
            pictures.append(file.getvalue())
            recorder.write("camera", pa.table({"frame": pictures[-1:], "vx": [1.0]}), t_s=1 + step)
    export_run(recorder.run, tmp_path / "a.mcap", stream)
    again = imported(tmp_path / "a.mcap")
    topic = "/camera" if stream else "/camera/image/compressed"
    assert again.stream(topic)["image"].to_list() == pictures
    assert again.channels(["frame"]).rows() == recorder.run.channels(["frame"]).rows()


@pytest.mark.parametrize(("filmed", "shift_s"), [((1, 2), 0), ((0, 2), 0), ((0, 1, 2), 0.3)])
def test_episodes_play_in_turn_and_keep_their_own_pictures(
    tmp_path, logs, imported, filmed, shift_s
):
    steps = [(episode, step) for episode in range(3) for step in range(30)]

    def rows(steps, **columns):
        times = [step * 10**8 for _, step in steps]
        received = [10**18 + (31 * episode + step) * 10**8 for episode, step in steps]
        return pa.table({"t_sim_ns": times, "t_receive_ns": received, **columns})

    pictures = []
    for episode, step in (shot := [each for each in steps if each[0] in filmed]):
        Image.new("RGB", (8, 4), (episode, step, 0)).save(file := io.BytesIO(), "png")
        pictures.append(file.getvalue())
    with Recorder(logs, mapping={"channels": {"frame": {"shift_s": shift_s}}}) as recorder:
        recorder.write("state", rows(steps, vx=[float(episode) for episode, _ in steps]))
        recorder.write("camera", rows(shot, frame=pictures))
    export_run(recorder.run, tmp_path / "a.mcap")

    with (tmp_path / "a.mcap").open("rb") as file:
        reader = make_reader(file, decoder_factories=[DecoderFactory()])
        played = [each[3] for each in reader.iter_decoded_messages("/simlog/channels")]
    assert [each.episode for each in played] == [episode for episode, _ in steps]
    again = imported(tmp_path / "a.mcap")
    assert again.stream("/camera/image/compressed")["image"].to_list() == pictures
    names = ["vx", "frame"]
    assert again.channels(names).rows() == recorder.run.channels(names).rows()


def test_a_stream_without_columns_is_exported_from_a_run_that_is_timed_by_a_rate(tmp_path, logs):
    mapping = load_mapping({"time": {"rate_hz": 10}})
    with StagedRun(logs, RunManifest(source="python"), mapping) as staged:
        staged.declare("silent")
        staged.write("state", pa.table({"speed": [1.0, 2.0]}))
        run = staged.commit("drive")
    write_mcap(run, tmp_path / "a.mcap", "silent")
    assert {name: len(rows) for name, rows in read_bag(tmp_path / "a.mcap").items()} == {
        "/silent": 0
    }


@pytest.mark.parametrize("what", [{}, {"rate": 50}, {"stream": "/imu"}], ids=str)
def test_an_export_keeps_its_run_s_origin_state_and_marks(tmp_path, imported, what):
    tags = {"origin": "simulated", "rejected": "it spun"}
    run = imported(write_db3(tmp_path / "a.db3", imu_messages(300)), tags=tags)
    mark = run.mark(1, 1.5)
    export_run(run, tmp_path / "out.mcap", **what)
    back = imported(tmp_path / "out.mcap").manifest
    assert (back.state.origin, back.state.rejection) == ("simulated", "it spun")
    (kept,) = back.marks
    if "rate" in what:  # Its low-pass carried the marked samples into the rows beside them.
        assert kept.start_ns <= mark.start_ns and mark.end_ns < kept.end_ns < mark.end_ns + 10**9
    else:
        assert (kept.start_ns, kept.end_ns) == (mark.start_ns, mark.end_ns)


def test_an_export_that_does_not_say_its_origin_does_not_pass_for_real(tmp_path, imported):
    export_run(imported(write_db3(tmp_path / "a.db3", imu_messages(3))), tmp_path / "out.mcap")
    older = (tmp_path / "out.mcap").read_bytes().replace(b"\5\0\0\0state", b"\5\0\0\0other")
    (tmp_path / "older.mcap").write_bytes(older)
    assert imported(tmp_path / "older.mcap").manifest.state.origin == "unknown"
