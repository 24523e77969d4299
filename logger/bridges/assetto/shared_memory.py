"""Polling the pages at the physics rate, without ever storing a stale or a torn one."""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from simlog.logger.bridges.assetto.feed import (
    MAX_LEAD_NS,
    STALL_NS,
    WAITING,
    GameState,
    Session,
    StepStamp,
    lap_number,
    now_ns,
)
from simlog.logger.bridges.assetto.layouts import (
    ACC_GRAPHICS,
    ACC_GRAPHICS_ROW,
    GRAPHICS,
    PAGES,
    PHYSICS,
)
from simlog.logger.bridges.assetto.pages import LIVE, PAUSED, REPLAY, Pages, ShortPageError

STEP_NS = 3_000_000

_POLL_S = 0.001
_ABSENT_POLL_S = 0.05
_SETTLED_NS = 50_000_000
"""A page that has not changed for this long is complete."""
_REOPEN_NS = 1_000_000_000
_REDRAW_NS = 20_000_000
"""After a restart, the frame that is being drawn may still show the old position."""
_RESUME_STEPS = 100
"""A game that resumes more than this many steps later has restarted."""
_STEERING_STEPS = 100
_ID_BYTES, _TAIL_BYTES, _POSITION_BYTES = 4, 12, 12
_STATES = {PAUSED: "paused", REPLAY: "showing a replay"}

_ID = PHYSICS.unpacker(packetId="i")
_STEP = PHYSICS.unpacker(packetId="i", steerAngle="f", speedKmh="f", tyreContactPoint="f4xf")
_STATE = GRAPHICS.unpacker(status="i", session="i", completedLaps="i")
_CARS = ACC_GRAPHICS.unpacker(carID="60i", playerCarID="i")

Stamp = TypeVar("Stamp")


class _LastStep(NamedTuple):
    packet_id: int
    session_type: int
    received_ns: int


class PageWatcher(Generic[Stamp]):
    """Delivers each version of a page once, when its writer has finished it.

    The game copies a page from its first byte, with no lock. Two equal copies show that it was
    not writing just then, but it may have been stopped half-way. So a version is delivered at once
    only if its last bytes have changed too, and otherwise as it was last seen before the next.
    """

    def __init__(self, read: Callable[[], bytes]) -> None:
        self._read = read
        self.torn = 0
        """How many versions were dropped as half written."""
        self.page = read()
        """The newest copy. The first is never delivered: it may be hours old."""
        self.changed_ns = now_ns()
        self._pending: Stamp | None = None
        self._old_tail = self.page[-_TAIL_BYTES:]
        self._tail_changes = self._consecutive = False

    def poll(self, now: int, stamp: Stamp | None, deliver: Callable[[bytes, Stamp], None]) -> None:
        """`stamp` is delivered with a version that is first seen now. None skips that version."""
        data = self._read()
        if data == self.page:
            if self._pending is not None and now - self.changed_ns > _SETTLED_NS:
                self._finish(b"", deliver)
            return
        if data != self._read():
            return
        if data[:_ID_BYTES] != self.page[:_ID_BYTES]:
            if self._pending is not None:
                self._finish(data, deliver)
            self._consecutive = _ID.unpack_from(data)[0] == _ID.unpack_from(self.page)[0] + 1
            self._tail_changes = self.page[-_TAIL_BYTES:] != self._old_tail
            self._old_tail, self._pending, self.changed_ns = self.page[-_TAIL_BYTES:], stamp, now
        self.page = data
        complete = self._consecutive and data[-_TAIL_BYTES:] != self._old_tail
        if self._pending is not None and complete:
            self._finish(b"", deliver)

    def _finish(self, following: bytes, deliver: Callable[[bytes, Stamp], None]) -> None:
        stamp, self._pending = self._pending, None
        assert stamp is not None
        tail = self.page[-_TAIL_BYTES:]
        # A tail that changes in the steps before and after, but not in this one, was not written.
        if self._tail_changes and tail == self._old_tail != following[-_TAIL_BYTES:] and any(tail):
            self.torn += 1
        else:
            deliver(self.page, stamp)


class SharedMemory:
    """Reads `acpmf_physics`, `acpmf_graphics` and `acpmf_static`."""

    def __init__(self, feed: GameState, folder: Path | None, layout: str | None) -> None:
        self._feed = feed
        self._folder = folder
        self._layout = layout
        self._pages: Pages | None = None
        self._session: Session | None = None
        self._static = b""
        self._static_due = False
        self._last: _LastStep | None = None
        self._left_live = False
        self._session_checked_ns = 0
        self.recent_steering: deque[tuple[float, float]] = deque(maxlen=_STEERING_STEPS)
        """`speedKmh` and `steerAngle` of the last steps."""

    def poll(self) -> None:
        try:
            if self._pages is not None or self._open():
                self._poll_pages()
                return
            self._feed.interrupt(WAITING)
        except ShortPageError as error:  # The recording goes on: the bridge may be restarted.
            self.close()
            self._feed.interrupt(f"{WAITING}: {error.problem.rstrip('.')}", error)
        time.sleep(_ABSENT_POLL_S)

    def _poll_pages(self) -> None:
        now, feed = now_ns(), self._feed
        latest = None if feed.state else feed.latest
        redrawn = latest is not None and now - latest.live_since_ns > _REDRAW_NS
        self._graphics.poll(now, (latest, now) if latest and redrawn else None, self._add_graphics)
        status, _, _ = _STATE.unpack_from(self._graphics.page)
        self._physics.poll(now, now if status == LIVE else None, self._add_physics)
        if status != LIVE:
            self._left_live = True
            feed.interrupt(_STATES.get(status, WAITING))
        elif now - self._physics.changed_ns > STALL_NS:
            feed.interrupt(WAITING)
        if now - self._physics.changed_ns > _REOPEN_NS:
            self.close()  # A new game may have made new pages, also if the old one died paused.
        else:
            time.sleep(_POLL_S)

    def close(self) -> None:
        pages, self._pages = self._pages, None
        if pages is not None:
            pages.close()

    def _open(self) -> bool:
        self._pages = Pages.open(self._folder, self._layout)
        if self._pages is not None:
            self._pages.use(self._session.game if self._session else self._pages.game)
            self._watch(self._pages)
        return self._pages is not None

    def _watch(self, pages: Pages) -> None:
        self._physics: PageWatcher[int] = PageWatcher(pages.reader("physics"))
        self._graphics: PageWatcher[tuple[StepStamp, int]] = PageWatcher(pages.reader("graphics"))

    def _check_session(self, pages: Pages) -> bool:
        """Whether the pages are still being read in the right layout."""
        if pages.copy("static") == self._static:
            return True
        before = pages.game
        session = pages.identify()
        self._static, self._static_due = pages.copy("static"), True
        if session != self._session:
            self._session, self._last = session, None
        layouts = dict(PAGES[session.game])
        if session.game == "acc":
            layouts["graphics"] = ACC_GRAPHICS_ROW
        self._feed.begin(session, layouts, counted=True)
        if session.game != before:
            self._watch(pages)
        return session.game == before

    def _add_physics(self, data: bytes, received: int) -> None:
        feed, pages = self._feed, self._pages
        assert pages is not None
        packet, steering, speed, x, z = _STEP.unpack_from(data)
        if packet == 0 or len(data) != PAGES[pages.game]["physics"].size:
            return  # The game has only just cleared it, or it was read before the layout was known.
        self.recent_steering.append((speed, steering))
        _, session_type, laps = _STATE.unpack_from(self._graphics.page)
        steps = packet - self._last.packet_id if self._last else 1
        if feed.state or steps < 0 or received - self._session_checked_ns > STALL_NS:
            self._session_checked_ns = received
            if not self._check_session(pages):
                return
        passed_ns = 0
        if self._last is not None:
            elapsed_ns = received - self._last.received_ns
            plausible = 0 < steps * STEP_NS < elapsed_ns + MAX_LEAD_NS
            resumed_elsewhere = self._left_live and steps > _RESUME_STEPS
            if session_type != self._last.session_type or resumed_elsewhere or not plausible:
                feed.restart()
            else:
                torn = self._physics.torn
                for cause, count in (("torn", torn), ("missed", steps - 1 - torn)):
                    if count > 0:
                        feed.count_loss("physics", cause, count)
                # How long a step of Competizione takes is not published.
                waited_ns = STEP_NS if feed.state else max(1, elapsed_ns)
                passed_ns = steps * STEP_NS if pages.game == "ac" else waited_ns
        self._last = _LastStep(packet, session_type, received)
        self._physics.torn, self._left_live = 0, False
        moment = feed.step("physics", data, received, passed_ns, laps, (x, z))
        if moment and self._static_due:
            self._static_due = False
            moment.buffer.add("static", moment, self._static)

    def _add_graphics(self, data: bytes, stamp: tuple[StepStamp, int]) -> None:
        moment, received = stamp
        status, _, laps = _STATE.unpack_from(data)
        latest = self._feed.latest
        # It may show the new position of a restart that physics reported only afterwards.
        if status != LIVE or latest is None or latest.live_since_ns != moment.live_since_ns:
            return
        if moment.buffer.session.game == "acc":
            *cars, player = _CARS.unpack_from(data)
            start = ACC_GRAPHICS.offset("carCoordinates")
            start += _POSITION_BYTES * cars.index(player) if player in cars else 0
            data += data[start : start + _POSITION_BYTES]
        moment.buffer.add(
            "graphics", moment._replace(t_receive_ns=received, lap=lap_number(laps)), data
        )
