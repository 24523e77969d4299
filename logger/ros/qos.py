"""A topic's QoS, and the YAML in which a bag holds it as `offered_qos_profiles`.

rosbag2 writes each policy as a number up to Iron, and by its name since Jazzy. Every release
reads the numbers, provided that no key is missing, so simlog writes those.
"""

from collections.abc import Iterable
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from simlog.schemas.run import StreamInfo

OFFERED_QOS = "offered_qos_profiles"
"""The key in an MCAP channel's metadata, and in the details of a stream from a bag."""

Profile = dict[str, Any]

_POLICIES = {  # In the order of their numbers in rmw/types.h
    "history": "system_default keep_last keep_all unknown",
    "reliability": "system_default reliable best_effort unknown best_available",
    "durability": "system_default transient_local volatile unknown best_available",
    "liveliness": "system_default automatic manual_by_node manual_by_topic unknown best_available",
}
_TRANSIENT_LOCAL = 1
_NEVER = {"sec": 9223372036, "nsec": 854775807}
_DEFAULT: Profile = {
    "history": "keep_last",
    "depth": 10,
    "reliability": "reliable",
    "durability": "volatile",
    "deadline": _NEVER,
    "lifespan": _NEVER,
    "liveliness": "automatic",
    "liveliness_lease_duration": _NEVER,
    "avoid_ros_namespace_conventions": False,
}


def offered_profiles(info: StreamInfo) -> list[Profile]:
    """What a recorded or imported topic's publishers offered. Empty if that is not known."""
    text = str(info.details.get(OFFERED_QOS, ""))
    try:
        stated: Any = info.details.get("qos") or YAML(typ="safe").load(text)
        return [_in_numbers(profile) for profile in stated or ()]
    except (YAMLError, TypeError, ValueError, LookupError, OverflowError, RecursionError):
        return []


def is_latched(info: StreamInfo) -> bool:
    return any(profile["durability"] == _TRANSIENT_LOCAL for profile in offered_profiles(info))


def profiles_text(profiles: Iterable[Profile]) -> str:
    """A key that a profile lacks gets ROS's default."""
    lines = []
    for profile in map(_in_numbers, profiles):
        for place, (key, value) in enumerate(profile.items()):
            start = f"{' ' if place else '-'} {key}:"
            if isinstance(value, dict):
                lines += [start, *(f"    {part}: {number}" for part, number in value.items())]
            else:
                lines.append(f"{start} {str(value).lower()}")
    return "\n".join(lines)


def _in_numbers(stated: Profile) -> Profile:
    given, profile = _DEFAULT | stated, Profile()
    for key, default in _DEFAULT.items():
        value = given[key]
        if isinstance(default, dict):
            profile[key] = {part: int(value[part]) for part in default}
        elif key in _POLICIES and isinstance(value, str):
            profile[key] = _POLICIES[key].split().index(value)
        else:
            profile[key] = bool(value) if isinstance(default, bool) else int(value)
    return profile
