"""Builds tf2_msgs/msg/TFMessage, which has no wheel, with ROS's own generators and a C compiler.

    python -m support.tf2_workspace FOLDER

It is then installed for this Python's ROS once FOLDER is on PYTHONPATH and LD_LIBRARY_PATH.
"""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import rosidl_generator_c
import rosidl_generator_py
import rosidl_typesupport_c
import rosidl_typesupport_fastrtps_c
import rosidl_typesupport_introspection_c
from rosidl_adapter.msg import convert_msg_to_idl
from rosidl_cli.command.helpers import generate_visibility_control_file
from rosidl_generator_type_description import generate_type_hash

PREFIX = Path(sys.prefix)
DEPENDENCIES = ("geometry_msgs", "std_msgs", "builtin_interfaces")
TYPE_SUPPORTS = ["rosidl_typesupport_fastrtps_c", "rosidl_typesupport_introspection_c"]


def generate(package):
    source = package / "msg" / "TFMessage.msg"
    source.parent.mkdir(parents=True)
    source.write_text("geometry_msgs/TransformStamped[] transforms\n")
    convert_msg_to_idl(package, package.name, source.relative_to(package), source.parent)

    def arguments(generator):
        """The file that CMake would write for a generator."""
        templates, file = PREFIX / "share" / generator / "resource", package / "arguments.json"
        for template in templates.glob("*visibility_control.h.in"):
            header = source.with_name(template.stem)
            generate_visibility_control_file(
                package_name=package.name, template_path=template, output_path=header
            )
        settings = {
            "package_name": package.name,
            "output_dir": str(package),
            "template_dir": str(templates),
            "idl_tuples": [f"{package}:msg/TFMessage.idl"],
            "ros_interface_files": [str(source)],
            "type_description_tuples": [f"msg/TFMessage.idl:{source.with_suffix('.json')}"],
            "include_paths": [f"{name}:{PREFIX / 'share' / name}" for name in DEPENDENCIES],
            "target_dependencies": [],
        }
        file.write_text(json.dumps(settings))
        return str(file)

    generate_type_hash(arguments("rosidl_generator_type_description"))
    rosidl_generator_c.generate_c(arguments("rosidl_generator_c"))
    rosidl_typesupport_fastrtps_c.generate_typesupport_fastrtps_c(arguments(TYPE_SUPPORTS[0]))
    rosidl_typesupport_introspection_c.generate_c(arguments(TYPE_SUPPORTS[1]))
    rosidl_typesupport_c.generate_c(arguments("rosidl_typesupport_c"), TYPE_SUPPORTS)
    rosidl_generator_py.generate_py(arguments("rosidl_generator_py"), ["rosidl_typesupport_c"])


def compile_library(package):
    """One library holds it all, under each name by which ROS loads a part."""
    library = package / "tf2_msgs_s__rosidl_typesupport_c.so"
    includes = [package.parent, sysconfig.get_path("include"), np.get_include(), PREFIX / "include"]
    includes += (PREFIX / "include").iterdir()
    parts = ["rosidl_generator_c", "rosidl_generator_py", "rosidl_typesupport_c", *TYPE_SUPPORTS]
    needed = [f"{name}__{part}" for name in DEPENDENCIES for part in parts]
    needed += ["rosidl_runtime_c", "rosidl_typesupport_c", *TYPE_SUPPORTS, "fastcdr", "stdc++"]
    command = ["gcc", "-shared", "-fPIC", "-w", "-o", library, *package.rglob("*.c*")]
    command += [*(f"-I{folder}" for folder in includes), f"-L{PREFIX / 'lib'}"]
    subprocess.run([*command, *(f"-l{name}" for name in needed)], check=True)
    for name in TYPE_SUPPORTS:
        (package.parent / f"libtf2_msgs__{name}.so").symlink_to(library)


if __name__ == "__main__":
    generate(Path(sys.argv[1], "tf2_msgs"))
    compile_library(Path(sys.argv[1], "tf2_msgs"))
