"""What has been read from the game: time, episodes, and the rows that wait to be written.

The game gives no time stamps. `t_sim_ns` is the time driven since the episode began, so a pause
takes none, and a restart or a teleport sets it back to zero.
"""

import math
import struct
import time
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from simlog.logger.bridges.assetto.layouts import StructLayout
from simlog.schemas.errors import SimlogError

WAITING = "waiting for the game"
STALL_NS = 250_000_000
"""A game that sends nothing for this long has stopped."""
MAX_LEAD_NS = 20_000_000_000
"""A counter of the game's that gains this much on the recorder's clock in one step was reset."""

_STAMP = struct.Struct("<qqii")
_SHORTEST_EPISODE_NS = 500_000_000
"""A smaller step back would read as reordering, so such a restart leaves a gap instead."""
_TELEPORT_M = 10.0
_MAX_SPEED_M_S = 150.0
_MAX_WAITING_ROWS = 200_000
_RECENT_STEPS = 1024
_MAX_LAP = 2**30
"""A damaged page must not overflow the 32-bit column `lap`."""

# Before Python 3.13, the other clocks of Windows tick only every 15.6 ms.
_EPOCH_NS = time.time_ns() - time.perf_counter_ns()


def now_ns() -> int:
    """Wall-clock time that never steps: `t_receive_ns` of both telemetry and frames."""
    return _EPOCH_NS + time.perf_counter_ns()


def lap_number(laps_done: int) -> int:
    return laps_done % _MAX_LAP + 1


@dataclass(frozen=True)
class Session:
    """What identifies a run. Another car or track begins another run."""

    game: str
    car: str
    track: str
    track_layout: str


@dataclass(eq=False)
class SessionBuffer:
    """One session's rows that are not stored yet, and its losses so far."""

    session: Session
    layouts: dict[str, StructLayout]
    """The first is the stream that sets the time."""
    losses: dict[str, Counter[str]]
    """By stream and cause. A stream whose losses cannot be counted has no entry."""
    rows: dict[str, deque[tuple[bytes, Any]]] = field(default_factory=dict)
    driven_ns: int = 0

    def add(self, stream: str, moment: "StepStamp", data: Any) -> None:
        waiting = self.rows.get(stream)
        if waiting is None:
            waiting = self.rows[stream] = deque()
        if len(waiting) < _MAX_WAITING_ROWS:
            stamp = _STAMP.pack(moment.t_sim_ns, moment.t_receive_ns, moment.episode, moment.lap)
            waiting.append((stamp, data))
        else:
            self.count_loss(stream, "disk too slow")

    def count_loss(self, stream: str, cause: str, count: int = 1) -> None:
        self.losses.setdefault(stream, Counter())[cause] += count


class StepStamp(NamedTuple):
    """The stamp of one physics step, and the buffer that its rows go to."""

    t_sim_ns: int
    t_receive_ns: int
    episode: int
    lap: int
    buffer: SessionBuffer
    live_since_ns: int
    """When the game last went live. StepStamps that share it have no pause or restart between."""


class TelemetryReader(Protocol):
    """Reads one of the game's interfaces: shared memory, UDP or the in-game app."""

    def poll(self) -> None:
        """Add any new steps to the feed. It waits briefly if there are none."""

    def close(self) -> None: ...


class GameState:
    """One reader's thread writes to it. Other threads only read, or add rows to a buffer."""

    def __init__(self) -> None:
        self.buffers: deque[SessionBuffer] = deque()
        """A buffer for each session that is not sealed yet, oldest first."""
        self.state = WAITING
        """Why nothing is being recorded, or empty."""
        self.obstacle: SimlogError | None = None
        """What the user must fix to end that state, if the reader knows."""
        self.held = False
        """While it is set, driving is followed but not recorded."""
        self.latest: StepStamp | None = None
        self.on_frame: Callable[[StepStamp, bytes], None] | None = None
        """Called with each frame that is kept, in the capturing thread."""
        self._buffer: SessionBuffer | None = None
        self._recent: deque[StepStamp] = deque(maxlen=_RECENT_STEPS)
        self._position = (0.0, 0.0)
        self._restart = False

    def begin(self, session: Session, layouts: dict[str, StructLayout], counted: bool) -> None:
        """Set the session of the next steps. `counted` says whether missed steps can be counted."""
        if self._buffer is None or self._buffer.session != session:
            main_stream = next(iter(layouts))
            self._buffer = SessionBuffer(
                session, layouts, {main_stream: Counter()} if counted else {}
            )
            self.buffers.append(self._buffer)
            self.latest = None

    def interrupt(self, state: str, obstacle: SimlogError | None = None) -> None:
        self.state, self.obstacle = state, obstacle

    def restart(self) -> None:
        """The next step begins an episode."""
        self._restart = True

    def count_loss(self, stream: str, cause: str, count: int = 1) -> None:
        if self._buffer is not None and self.latest is not None and not self.held:
            self._buffer.count_loss(stream, cause, count)

    def step(
        self,
        stream: str,
        data: bytes,
        received_ns: int,
        passed_ns: int,
        laps_done: int,
        position: tuple[float, float],
    ) -> StepStamp | None:
        """Add a row `passed_ns` of driving after the last. None while the feed is held."""
        buffer, last = self._buffer, self.latest
        assert buffer is not None
        if self.held:
            self.state, self._restart = "held", True
            return None
        lap = lap_number(laps_done)
        if last is None:
            time_ns, episode, since = 0, 0, received_ns
        else:
            reach_m = _TELEPORT_M + _MAX_SPEED_M_S * passed_ns / 1e9
            time_ns, episode, since = last.t_sim_ns + passed_ns, last.episode, last.live_since_ns
            if self._restart or lap < last.lap or math.dist(position, self._position) > reach_m:
                since = received_ns
                if last.t_sim_ns >= _SHORTEST_EPISODE_NS:
                    time_ns, episode = 0, episode + 1
                else:
                    time_ns = last.t_sim_ns + 2 * _SHORTEST_EPISODE_NS
            else:
                buffer.driven_ns += passed_ns
                since = received_ns if self.state else since
        moment = StepStamp(time_ns, received_ns, episode, lap, buffer, since)
        buffer.add(stream, moment, data)
        self._recent.append(moment)
        self.latest, self._restart, self.state, self.obstacle = moment, False, "", None
        if math.isfinite(sum(position)):  # A car that flies off the map is put back: a teleport.
            self._position = position
        return moment

    def around(self, start_ns: int, end_ns: int) -> list[StepStamp]:
        """The steps from just before `start_ns` to just after `end_ns`, if the game stayed live."""
        recent = list(self._recent)
        first, last = (
            bisect_left(recent, edge, key=lambda moment: moment.t_receive_ns)
            for edge in (start_ns, end_ns)
        )
        if first == 0 or last == len(recent):
            return []
        span = recent[first - 1 : last + 1]
        return span if span[0].live_since_ns == span[-1].live_since_ns else []
