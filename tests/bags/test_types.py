import sys
from pathlib import Path

import pytest
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from simlog.logger.ros.cdr import Decoder
from simlog.logger.ros.types import SEPARATOR, DefinitionError, TypeLibrary, parse_definition
from support.bags import IDL, leaf_names


def columns(message):
    return Decoder(message).schema.names[:-1]


def test_every_standard_type_is_built_in_and_its_text_is_readable_by_rosbags():
    store, library = get_typestore(Stores.ROS2_JAZZY), TypeLibrary()
    for name in store.fielddefs:
        message = library.get(name)
        assert columns(message) == list(leaf_names(store, name))
        assert columns(parse_definition(name, message.definition)) == columns(message)
        assert name in get_types_from_msg(message.definition, name)


def test_installed_definitions_agree_with_the_built_in_ones():
    share = Path(sys.prefix, "share")
    if not (share / "nav_msgs").is_dir():
        pytest.skip("ROS is not installed here")
    installed = TypeLibrary([share]).get("nav_msgs/Odometry")
    assert "#" in installed.text
    assert Decoder(installed).schema == Decoder(TypeLibrary().get("nav_msgs/Odometry")).schema


@pytest.mark.parametrize("head", ["", f"{SEPARATOR}\nIDL: car_msgs/msg/Wheels\n"])
def test_idl_defines_a_type(head):
    message = parse_definition("car_msgs/msg/Wheels", head + IDL)
    assert columns(message) == ["stamp.sec", "stamp.nanosec", "speeds", "names"]


@pytest.mark.parametrize("given", [".", "src", "src/repo", "src/repo/msg"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_package_is_found_from_any_level_however_its_files_were_saved(tmp_path, given, encoding):
    package = tmp_path / "src" / "repo"
    (package / "msg" / "parts").mkdir(parents=True)
    (package / "package.xml").write_text("<package><name>car_msgs</name></package>")
    text = '# in °\r\nint8 LOW = 1\r\n\r\n\tHeader header\r\nstring s "a # b=c"\r\nWheels w # c\r\n'
    (package / "msg" / "Car.msg").write_bytes(text.encode(encoding))
    (package / "msg" / "parts" / "Wheels.idl").write_text(IDL)
    message = TypeLibrary([tmp_path / given]).get("car_msgs/Car")
    assert columns(message)[2:6] == ["header.frame_id", "s", "w.stamp.sec", "w.stamp.nanosec"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("other_msgs/Part part", "no definition of other_msgs/msg/Part, which p/msg/T uses"),
        ("T[] children", "contains itself"),
        ("float64", "wrong or repeated line"),
        ("int8 a\nint8 a", "wrong or repeated line"),
        ("module p { nonsense", "IDL cannot be read"),
    ],
)
def test_a_bad_definition_names_its_fault(text, cause):
    with pytest.raises(DefinitionError, match=cause):
        parse_definition("p/T", text)


def test_a_type_of_absurd_width_is_refused_before_it_is_expanded():
    levels = [f"{SEPARATOR}\nMSG: p/T{n}\nT{n + 1} a\nT{n + 1} b\n" for n in range(28)]
    text = "".join(["T0 a\n", *levels, f"{SEPARATOR}\nMSG: p/T28\nint8 a\n"])
    with pytest.raises(DefinitionError, match="columns"):
        Decoder(parse_definition("p/Top", text))


def test_the_empty_section_that_rosbag2_leaves_before_a_services_idl_is_skipped():
    sections = ["SRV: car_msgs/srv/Set\nWheels w\n---\n", "MSG: car_msgs/Wheels\n"]
    text = "".join(
        f"{SEPARATOR}\n{section}\n" for section in (*sections, f"IDL: car_msgs/Wheels\n{IDL}")
    )
    assert "request.w.speeds" in columns(parse_definition("car_msgs/srv/Set_Event", text))


def test_every_spelling_of_an_idl_primitive_has_its_size():
    sizes = {"boolean": 1, "octet": 8, "char": 8, "short": 16, "unsigned short": 16, "long": 32}
    sizes |= {"unsigned long": 32, "long long": 64, "unsigned long long": 64, "float": 32}
    fields = "".join(f"{kind} f{n}; " for n, kind in enumerate(sizes))
    message = parse_definition("p/T", f"module p {{ module msg {{ struct T {{ {fields}}}; }}; }};")
    assert [kind.bit_width for kind in Decoder(message).schema.types[:-1]] == [*sizes.values()]


def test_empty_lines_may_follow_a_separator():
    text = f"Inner a\n{SEPARATOR}\n\n \nMSG: p/Inner\nint8 b\n"
    assert columns(parse_definition("p/T", text))[0] == "a.b"
