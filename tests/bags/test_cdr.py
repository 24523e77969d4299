import struct
import threading

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from simlog.logger.ros.cdr import UNDECODED, Decoder
from simlog.logger.ros.encode import Encoder
from simlog.logger.ros.kernels import Kernel, never_compiling
from simlog.logger.ros.payloads import Payloads
from simlog.logger.ros.topics import TopicDecoder
from simlog.logger.ros.types import PRIMITIVES, SEPARATOR, TypeLibrary, parse_definition
from support.bags import IMU, cdr, flatten, imu_messages

pytestmark = pytest.mark.usefixtures("both_kernels")


@st.composite
def definitions(draw):
    """The text of p/T0, in which each type may use any later one."""
    count, texts = draw(st.integers(1, 4)), []
    for number in range(count):
        nested = [f"T{later}" for later in range(number + 1, count)]
        kinds = st.sampled_from([*nested * 6, *PRIMITIVES, "string", "string", "string<=9"])
        shapes = st.sampled_from(["", "", "", "[]", "[]", "[1]", "[3]", "[<=3]"])
        fields = draw(st.lists(st.tuples(kinds, shapes), min_size=number == 0, max_size=5))
        head = f"{SEPARATOR}\nMSG: p/T{number}\n" if number else ""
        texts.append(head + "".join(f"{k}{s} f{n}\n" for n, (k, s) in enumerate(fields)))
    return "".join(texts)


def random_value(store, kind, shapes, values):
    """`shapes` draws all that decides the layout, so that two messages can share one."""
    node, detail = kind
    if node.name == "NAME":
        fields = store.fielddefs[detail][1]
        return store.types[detail](**{n: random_value(store, k, shapes, values) for n, k in fields})
    if node.name == "BASE":
        if detail[0] == "string":
            return "".join(values.choice(["ä", "ß"], shapes.integers(3))) + "x" * shapes.integers(4)
        if detail[0] in ("bool", "byte", "char"):
            return bool(values.integers(2)) if detail[0] == "bool" else int(values.integers(128))
        if detail[0].startswith("float"):
            return float(np.dtype(detail[0]).type(values.normal()))
        return int(np.frombuffer(values.bytes(8), detail[0])[0])
    item, size = detail
    count = size if node.name == "ARRAY" else shapes.integers(4)
    items = [random_value(store, item, shapes, values) for _ in range(count)]
    if item[0].name == "NAME" or item[1][0] == "string":
        return items
    return np.array(items, "?" if item[1][0] == "bool" else PRIMITIVES[item[1][0]])


def random_messages(text, layouts):
    store = get_typestore(Stores.EMPTY)
    types = get_types_from_msg(text, "p/msg/T0")
    placeholder = get_types_from_msg("uint8 structure_needs_at_least_one_member", "p/E")["p/msg/E"]
    store.register({name: parsed if parsed[1] else placeholder for name, parsed in types.items()})
    top = get_types_from_msg("T0 x", "p/X")["p/msg/X"][1][0][1]
    values = np.random.default_rng(len(text))
    return store, [random_value(store, top, np.random.default_rng(s), values) for s in layouts]


@given(
    definitions(),
    st.lists(st.tuples(st.integers(0, 2), st.sampled_from([True, True, False])), max_size=5),
    st.booleans(),
)
def test_every_field_type_decodes_as_in_rosbags(text, rows, repeated):
    rows = rows[:1] * len(rows) if repeated else rows
    store, messages = random_messages(text, [layout for layout, _ in rows])
    payloads = [
        bytes(store.serialize_cdr(message, "p/msg/T0", little_endian=little))
        for message, (_, little) in zip(messages, rows, strict=True)
    ]
    message_type = parse_definition("p/msg/T0", text)
    batch = Decoder(message_type, strict=True).decode(payloads)
    batch.validate(full=True)
    assert batch.to_pylist() == [
        flatten(m, store, "p/msg/T0") | {UNDECODED: None} for m in messages
    ]
    expected = [bytes(store.serialize_cdr(message, "p/msg/T0")) for message in messages]
    assert Encoder(message_type).encode(batch) == expected
    assert Encoder(message_type).encode(batch.slice(len(batch) // 2)) == expected[len(batch) // 2 :]


@given(definitions(), st.integers(0, 2**32), st.booleans())
def test_a_damaged_message_leaves_its_neighbours_alone(text, seed, strict):
    store, (message,) = random_messages(text, [seed])
    good, random = bytes(store.serialize_cdr(message, "p/msg/T0")), np.random.default_rng(seed)
    bad = bytearray(good[: random.integers(len(good))] if seed % 3 == 0 else good)
    for place in random.integers(len(bad), size=3) if bad else ():
        bad[place] = random.choice([0, 1, 2, 128, 255])
    decoder = Decoder(parse_definition("p/msg/T0", text), strict=strict)
    batch = decoder.decode([good, bytes(bad), good])
    batch.validate(full=True)
    rows = batch.to_pylist()
    assert rows[0] == rows[2] == flatten(message, store, "p/msg/T0") | {UNDECODED: None}
    assert rows[1][UNDECODED] in (None, bad)
    assert repr(rows[1]) == repr(decoder.decode([bytes(bad)]).to_pylist()[0])


def test_messages_of_equal_size_may_differ_in_layout():
    payloads = [cdr(IMU, header__frame_id=name, angular_velocity__z=2.0) for name in ("", "imu")]
    assert len(payloads[0]) == len(payloads[1])
    batch = Decoder(TypeLibrary().get(IMU)).decode(payloads)
    assert batch["header.frame_id"].to_pylist() == ["", "imu"]
    assert batch["angular_velocity.z"].to_pylist() == [2.0, 2.0]


def test_impossible_lengths_are_refused_and_the_bytes_kept():
    decoder = Decoder(parse_definition("p/T", "string[] names"))
    bad = [b"", b"\0", b"\0\1\0\0\xff\xff\xff\xff", b"\0\7\0\0\0\0\0\0", b"\0\1\0\0\1\0\0\0\xff"]
    assert decoder.decode(bad).to_pylist() == [{"names": None, UNDECODED: raw} for raw in bad]
    with pytest.raises(ValueError, match="outside"):
        decoder.decode(Payloads(np.zeros(8, np.uint8), np.array([4]), np.array([8])))


@pytest.mark.parametrize("order", "<>")
def test_wide_strings_are_utf16_in_four_bytes_a_unit(order):
    units = np.frombuffer("Hä😀".encode("utf-16-le"), "<u2").tolist()
    body = struct.pack(f"{order}I4III1Ih", 4, *units, 1, 1, ord("x"), -2)
    message = parse_definition("p/T", "wstring a\nwstring<=5[] b\nint16 c")
    batch = Decoder(message).decode([bytes([0, order == "<", 0, 0]) + body])
    assert batch.to_pylist() == [{"a": "Hä😀", "b": ["x"], "c": -2, UNDECODED: None}]
    assert Decoder(message).decode(Encoder(message).encode(batch)) == batch


def test_text_that_is_not_utf8_costs_no_other_field():
    name = "sensor_msgs/msg/JointState"
    good = cdr(name, name=["a", "bcd"], position=np.array([1.5]))
    bad = good.replace(b"bcd", b"b\xffd")
    batch = Decoder(TypeLibrary().get(name)).decode([good, bad])
    assert batch["name"].to_pylist() == [["a", "bcd"], ["a", "b\ufffdd"]]
    assert batch["position"].to_pylist() == [[1.5], [1.5]]
    assert batch[UNDECODED].to_pylist() == [None, bad]


def test_what_real_rclpy_serialises_decodes_despite_its_trailing_junk():
    serialization = pytest.importorskip("rclpy.serialization")
    from sensor_msgs.msg import JointState

    payload = serialization.serialize_message(JointState(name=["a", "bcd"], position=[1.0, 2.0]))
    decoder = Decoder(TypeLibrary().get("sensor_msgs/JointState"), strict=True)
    assert decoder.decode([payload] * 2)["position"].to_pylist() == [[1.0, 2.0]] * 2


def test_each_clock_keeps_its_own_column():
    decoder = TopicDecoder(TypeLibrary().get(IMU), sequenced=True)
    _, _, received, payload = imu_messages(1)[0]
    batch = decoder.batch([payload, cdr(IMU), b"junk"], [7, 8, 9], [5, 0, 6], [1, 2, 4])
    assert batch.select(range(4)).to_pydict() == {
        "t_receive_ns": [7, 8, 9],
        "t_source_ns": [5, None, 6],
        "t_header_ns": [received - 1000, 0, None],
        "_sequence": [1, 2, 4],
    }
    assert decoder.undecoded == 1
    assert decoder.batch([], []).schema == batch.schema
    clock = TopicDecoder(TypeLibrary().get("rosgraph_msgs/Clock"))
    tick = cdr("rosgraph_msgs/msg/Clock", clock__sec=-2, clock__nanosec=5)
    assert clock.batch([tick], [1])["t_sim_ns"] == pa.array([-1_999_999_995])


def test_a_live_thread_keeps_interpreting_while_a_loop_is_compiled(monkeypatch):
    monkeypatch.setattr(Kernel, "compiling", True)
    kernel = Kernel(lambda values: values[0] + 1)
    allowed, compile_now = threading.Event(), kernel._compile
    kernel._compile = lambda arguments: allowed.wait(30) and compile_now(arguments)
    with never_compiling():
        assert kernel(np.array([2**63 - 1]), steps=1) == 2**63  # Python's integers do not wrap.
        allowed.set()
        kernel._loader.join()
        assert kernel(np.array([2**63 - 1]), steps=1) == -(2**63)
