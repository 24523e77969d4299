"""Between a source and the store: time, episodes, and the rows that wait to be written.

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

from simlog.logger.bridges.assetto.layouts import Layout
from simlog.schemas.errors import SimlogError

WAITING = "waiting for the game"
STALL_NS = 250_000_000
AHEAD_NS = 20_000_000_000
"""A counter of the game's that gains this much on the recorder's clock in one step was reset."""

_STAMP = struct.Struct("<qqii")
_SHORTEST_EPISODE_NS = 500_000_000
"""A reader takes a smaller step back for a reordering, so such a restart leaves a gap instead."""
_JUMP_M = 10.0
_FASTEST = 150.0  # m/s
_MOST_WAITING = 200_000

# Before Python 3.13, the other clocks of Windows tick only every 15.6 ms.
_EPOCH = time.time_ns() - time.perf_counter_ns()


def now_ns() -> int:
    """Wall-clock time that never steps: `t_receive_ns` of both telemetry and frames."""
    return _EPOCH + time.perf_counter_ns()


@dataclass(frozen=True)
class Session:
    """What one run is about. Another car or track begins another run."""

    game: str
    car: str
    track: str
    track_layout: str


@dataclass(eq=False)
class SessionBuffer:
    """One session's rows that are not stored yet, and its losses so far."""

    session: Session
    layouts: dict[str, Layout]
    """The first is the stream that sets the time."""
    losses: dict[str, Counter[str]]
    """Of the streams whose source can tell."""
    rows: dict[str, deque[tuple[bytes, Any]]] = field(default_factory=dict)
    driven_ns: int = 0

    def add(self, stream: str, moment: "Moment", data: Any) -> None:
        waiting = self.rows.get(stream)
        if waiting is None:
            waiting = self.rows[stream] = deque()
        if len(waiting) < _MOST_WAITING:
            waiting.append((_STAMP.pack(*moment[:4]), data))
        else:
            self.lose(stream, "disk too slow")

    def lose(self, stream: str, cause: str, count: int = 1) -> None:
        self.losses.setdefault(stream, Counter())[cause] += count


class Moment(NamedTuple):
    t_sim_ns: int
    t_receive_ns: int
    episode: int
    lap: int
    take: SessionBuffer
    live_since_ns: int
    """When the game last went live. Moments that share it have no pause or restart between."""


class TelemetryReader(Protocol):
    def poll(self) -> None:
        """Hand the feed what is new. Waits briefly, and never for long."""

    def close(self) -> None: ...


class Feed:
    """One source thread writes to it. Other threads only read, or add rows to a take."""

    def __init__(self) -> None:
        self.takes: deque[SessionBuffer] = deque()
        self.state = WAITING
        """Why nothing is being recorded, or empty."""
        self.obstacle: SimlogError | None = None
        """What the user must mend to end that state, if the source knows."""
        self.held = False
        """While it is set, driving is followed but not recorded."""
        self.latest: Moment | None = None
        self.on_frame: Callable[[Moment, bytes], None] | None = None
        """Hears of each frame that is kept, in the thread that captures."""
        self._take: SessionBuffer | None = None
        self._recent: deque[Moment] = deque(maxlen=1024)
        self._place = (0.0, 0.0)
        self._restart = False

    def begin(self, session: Session, layouts: dict[str, Layout], counted: bool) -> None:
        """Name the session that the next steps belong to."""
        if self._take is None or self._take.session != session:
            lead = next(iter(layouts))
            self._take = SessionBuffer(session, layouts, {lead: Counter()} if counted else {})
            self.takes.append(self._take)
            self.latest = None

    def interrupt(self, state: str, obstacle: SimlogError | None = None) -> None:
        self.state, self.obstacle = state, obstacle

    def restart(self) -> None:
        """The next step begins an episode."""
        self._restart = True

    def lose(self, stream: str, cause: str, count: int = 1) -> None:
        if self._take is not None and self.latest is not None and not self.held:
            self._take.lose(stream, cause, count)

    def step(
        self,
        stream: str,
        data: bytes,
        received_ns: int,
        passed_ns: int,
        laps_done: int,
        place: tuple[float, float],
    ) -> Moment | None:
        """Add a row `passed_ns` of driving after the last. None while the feed is held."""
        take, last = self._take, self.latest
        assert take is not None
        if self.held:
            self.state, self._restart = "held", True
            return None
        lap = laps_done % 2**30 + 1
        if last is None:
            time_ns, episode, since = 0, 0, received_ns
        else:
            reach = _JUMP_M + _FASTEST * passed_ns / 1e9
            time_ns, episode, since = last.t_sim_ns + passed_ns, last.episode, last.live_since_ns
            if self._restart or lap < last.lap or math.dist(place, self._place) > reach:
                since = received_ns
                if last.t_sim_ns >= _SHORTEST_EPISODE_NS:
                    time_ns, episode = 0, episode + 1
                else:
                    time_ns = last.t_sim_ns + 2 * _SHORTEST_EPISODE_NS
            else:
                take.driven_ns += passed_ns
                since = received_ns if self.state else since
        moment = Moment(time_ns, received_ns, episode, lap, take, since)
        take.add(stream, moment, data)
        self._recent.append(moment)
        self.latest, self._restart, self.state, self.obstacle = moment, False, "", None
        if math.isfinite(sum(place)):  # A car that flies off the map is put back: a teleport.
            self._place = place
        return moment

    def around(self, start_ns: int, end_ns: int) -> list[Moment]:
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
