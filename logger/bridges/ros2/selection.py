"""Which topics a recording takes."""

import fnmatch
import re
from collections.abc import Iterable

from simlog.logger.ros.transforms import STATIC_TOPIC
from simlog.schemas.errors import UsageError

CLOCK_TOPIC = "/clock"
TOPIC_NAME = re.compile(r"(/[A-Za-z_]\w*)+", re.ASCII)

_BULKY = re.compile(r".*(Image|PointCloud2?|CompressedVideo)|\w*image_transport\w*/.*")


def is_bulky(type_name: str) -> bool:
    """Images and point clouds, which are recorded only on request."""
    return bool(_BULKY.fullmatch(type_name))


class Selection:
    """Topic names, shell patterns (`/vehicle/*`) and regular expressions (`/imu|/odom.*`).

    With none, it takes every topic but the bulky ones. It always takes /clock, /tf_static, `also`.
    """

    def __init__(self, words: Iterable[str] = (), also: Iterable[str] = ()) -> None:
        words = [words] if isinstance(words, str) else list(words)
        self.everything = not words
        self.only_names = bool(words) and not any(re.search(r"[^\w/\s]", word) for word in words)
        """Whether it is known when all have been found."""
        self.patterns = {word: _pattern(word.strip()) for word in words}
        self.patterns |= {name: re.compile(re.escape(name)) for name in also}

    def names(self, topic: str) -> bool:
        """Whether the user asked for this topic, by name or by pattern."""
        return any(pattern.fullmatch(topic) for pattern in self.patterns.values())

    def takes(self, topic: str, type_name: str) -> bool:
        always = topic == CLOCK_TOPIC or topic.endswith(STATIC_TOPIC)
        return always or (self.everything and not is_bulky(type_name)) or self.names(topic)

    def unmatched(self, topics: Iterable[str]) -> list[str]:
        """The names and patterns that match none of these topics."""
        topics = set(topics)
        return [
            word
            for word, pattern in self.patterns.items()
            if word not in topics and not any(map(pattern.fullmatch, topics))
        ]


def _pattern(word: str) -> re.Pattern[str]:
    try:
        # No topic's name holds any of these characters, so they tell the three forms apart.
        if re.search(r"[.+^$|(\\]", word):
            return re.compile(f"/?(?:{word})")
        name = word if word.startswith(("/", "*")) else f"/{word}"
        if re.search(r"[*?\[]", name):
            return re.compile(fnmatch.translate(name))
        if TOPIC_NAME.fullmatch(name := name.rstrip("/")):
            return re.compile(name)
    except re.error:
        pass
    raise UsageError(
        f'"{word}" is neither a topic nor a pattern.',
        "Separate topics by spaces, and quote patterns: /imu '/vehicle/*'",
    )
