"""The user's rclpy: importing it, a node of simlog's own, and the installed message types."""

import importlib
import importlib.util
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from simlog.logger.ros.types import SEPARATOR, MessageType, parse_definition
from simlog.schemas.errors import SimlogError

_INSTALL_WHEELS = 'pip install "ros-rclpy[fastrtps]==9.1.2" ros-sensor-msgs ros-nav-msgs'
_IDL_NAMES = {"boolean": "bool", "octet": "byte", "float": "float32", "double": "float64"}


def import_rclpy() -> Any:
    """rclpy with its compiled part, or an error that says how to get it."""
    try:
        rclpy = importlib.import_module("rclpy")
        importlib.import_module("rclpy.node")
    except ImportError as error:
        raise _no_rclpy(error) from None
    return rclpy


def _no_rclpy(error: ImportError) -> SimlogError:
    this_python = "{}.{}".format(*sys.version_info)
    spec = importlib.util.find_spec("rclpy")
    if spec is None or spec.origin is None:
        setup = max(Path("/opt/ros").glob("*/setup.bash"), default="/opt/ros/DISTRO/setup.bash")
        return SimlogError(
            "this needs rclpy, ROS 2's Python library, which this Python cannot find.",
            f"With ROS 2 installed, run: source {setup}\n"
            f"Without it, on Linux x86-64, run: {_INSTALL_WHEELS}\n"
            "Importing a bag needs no ROS: simlog import BAG",
        )
    folder = Path(spec.origin).parent
    built_for = {
        f"3.{match[1]}"
        for path in folder.glob("_rclpy_pybind11*")
        if (match := re.search(r"\.cp(?:ython-)?3(\d+)", path.name))
    }
    if built_for and this_python not in built_for:
        return SimlogError(
            f"the rclpy in {folder} is built for Python {max(built_for)}, "
            f"and this is Python {this_python}.",
            f"Install simlog with that Python. In the simlog folder, run: python{max(built_for)} "
            "-m venv --system-site-packages .venv && .venv/bin/pip install .",
        )
    return SimlogError(
        f"the rclpy in {folder} does not load: {str(error).splitlines()[0]}",
        f"Source your ROS 2 setup file in this shell. For the pip wheels, run: {_INSTALL_WHEELS}",
    )


@contextmanager
def ros_node(role: str) -> Iterator[Any]:
    """A node in a context of its own, which leaves the caller's nodes and signals alone."""
    rclpy = import_rclpy()
    context = rclpy.Context()
    try:
        context.init([], initialize_logging=False)
        node = rclpy.create_node(
            f"simlog_{role}_{os.getpid()}",
            context=context,
            enable_rosout=False,
            start_parameter_services=False,
        )
    except RuntimeError as error:
        context.try_shutdown()
        raise SimlogError(
            f"ROS 2 does not start: {str(error).splitlines()[0]}",
            "Check ROS_DOMAIN_ID and RMW_IMPLEMENTATION.",
        ) from None
    try:
        for publisher in list(node.publishers):  # Its own /parameter_events must not be recorded.
            node.destroy_publisher(publisher)
        yield node
    finally:
        node.destroy_node()
        context.try_shutdown()


def spin(executor: Any, seconds: float) -> None:
    """Run an executor's callbacks for this long."""
    deadline = time.monotonic() + seconds
    while (left_s := deadline - time.monotonic()) > 0:
        executor.spin_once(timeout_sec=left_s)


def qos_profile(depth: int, reliable: bool, latched: bool) -> Any:
    qos = importlib.import_module("rclpy.qos")
    return qos.QoSProfile(
        depth=depth,
        reliability=qos.ReliabilityPolicy["RELIABLE" if reliable else "BEST_EFFORT"],
        durability=qos.DurabilityPolicy["TRANSIENT_LOCAL" if latched else "VOLATILE"],
    )


@cache
def message_class(type_name: str) -> Any:
    """The installed class of a type, such as sensor_msgs/msg/Imu, with its type support loaded."""
    from rclpy.type_support import check_for_type_support

    package, _, name = type_name.replace("/", ".").rpartition(".")
    try:
        if not re.fullmatch(r"\w+\.(msg|srv|action)", package):
            raise ImportError(type_name)
        module = importlib.import_module(package)
        # An action's messages are not exported by its package.
        inner = (mod for key, mod in list(sys.modules.items()) if key.startswith(f"{package}._"))
        cls = next(getattr(mod, name) for mod in (module, *inner) if hasattr(mod, name))
        check_for_type_support(cls)
    except Exception:  # Generated packages fail in many ways when built for another ROS.
        raise SimlogError(
            f"its type {type_name} is not installed.",
            f"Source the workspace that builds {type_name.partition('/')[0]}, and start again.",
        ) from None
    return cls


@cache
def installed_type(type_name: str) -> MessageType:
    """The definition of an installed type: its `.msg` file, or else what its class declares."""
    texts: dict[str, str] = {}
    pending = [type_name]
    while pending:
        if (name := pending.pop()) not in texts:
            cls = message_class(name)
            fields = zip(cls.get_fields_and_field_types(), cls.SLOT_TYPES, strict=False)
            lines = [f"{_msg_spelling(slot, pending)} {field}\n" for field, slot in fields]
            prefixes = Path(str(sys.modules[cls.__module__].__file__)).parents
            files = (prefix / "share" / f"{name}.msg" for prefix in prefixes)
            file = next(filter(Path.is_file, files), None)
            texts[name] = file.read_text("utf-8", "replace") if file else "".join(lines)
    top_level = texts.pop(type_name)
    nested = (f"\n{SEPARATOR}\nMSG: {name}\n{text}" for name, text in texts.items())
    return parse_definition(type_name, top_level + "".join(nested))


def _msg_spelling(slot: Any, nested: list[str]) -> str:
    """A `rosidl_parser` type as a `.msg` file spells it. Message types are added to `nested`."""
    if hasattr(slot, "value_type"):
        return f"{_msg_spelling(slot.value_type, nested)}[{getattr(slot, 'size', '')}]"
    if hasattr(slot, "namespaces"):
        nested.append("/".join([*slot.namespaces, slot.name]))
        return nested[-1].replace("/msg/", "/")
    if hasattr(slot, "typename"):
        return _IDL_NAMES.get(slot.typename, str(slot.typename))
    return "wstring" if "WString" in type(slot).__name__ else "string"
