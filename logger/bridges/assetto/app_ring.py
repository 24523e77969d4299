"""Reading the ring buffer that the in-game app fills."""

import time
from pathlib import Path

from simlog.logger.bridges.assetto import simlog_telemetry as app
from simlog.logger.bridges.assetto.feed import (
    MAX_LEAD_NS,
    STALL_NS,
    WAITING,
    GameState,
    Session,
    now_ns,
)
from simlog.logger.bridges.assetto.layouts import APP_CAR, APP_OPPONENT
from simlog.logger.bridges.assetto.pages import Page, open_page
from simlog.schemas.errors import SimlogError

_POLL_S = 0.003
_ABSENT_POLL_S = 0.05
_REOPEN_NS = 1_000_000_000
_CAR = APP_CAR.unpacker(LapCount="i", WorldPosition="f4xf")
_LAYOUTS = {"car": APP_CAR, "opponents": APP_OPPONENT}


class AppReader:
    """Reads the app's samples. Those that were there before it began are stale, and are skipped."""

    def __init__(self, feed: GameState, folder: Path | None) -> None:
        self._feed = feed
        self._folder = folder
        self._ring: Page | None = None
        self._header = b""
        self._session: Session | None = None
        self._next_slot = self._clock_us = 0
        self._received_ns = self._opened_ns = self._counted_ns = 0

    def poll(self) -> None:
        now = now_ns()
        if now - self._received_ns > STALL_NS:
            self._feed.interrupt(WAITING)
        if now - max(self._received_ns, self._opened_ns) > _REOPEN_NS:
            self.close()
        if self._ring is None:
            self._ring, self._opened_ns = open_page(app.NAME, self._folder), now
        if self._ring is not None:
            self._read_new_slots(self._ring, now)
        time.sleep(_ABSENT_POLL_S if self._ring is None else _POLL_S)

    def close(self) -> None:
        ring, self._ring = self._ring, None
        if ring is not None:
            ring.close()

    def _read_new_slots(self, ring: Page, now: int) -> None:
        header, count = _header_and_count(ring)
        if not any(header):
            return
        max_new_slots = (now - self._counted_ns + MAX_LEAD_NS) / (app.PERIOD_S * 1e9)
        self._counted_ns = now
        if header != self._header or not 0 <= count - self._next_slot < max_new_slots:
            self._header, self._next_slot, self._session = header, count, None
            return
        if count == self._next_slot:
            return
        if self._session is None:
            self._session = _session(header)
            self._feed.begin(self._session, _LAYOUTS, counted=True)
            self._feed.restart()
        first = max(self._next_slot, count - app.SLOTS)
        slots = [
            ring.read(app.SLOT_BYTES, app.SLOTS_AT + number % app.SLOTS * app.SLOT_BYTES)
            for number in range(first, count)
        ]
        header_after, count_after = _header_and_count(ring)
        if header_after != header or count_after < count or min(map(len, slots)) < app.SLOT_BYTES:
            return
        # The app may have overwritten the oldest of them while they were being copied.
        slots = slots[max(0, count_after + 1 - app.SLOTS - first) :]
        if missed := count - self._next_slot - len(slots):
            self._feed.count_loss("car", "missed", missed)
        for slot in slots:
            self._add(slot, now, now - self._received_ns)
        self._next_slot, self._received_ns = count, now

    def _add(self, slot: bytes, now: int, waited_ns: int) -> None:
        clock_us, opponents = app.SLOT.unpack_from(slot)
        passed_ns, self._clock_us = (clock_us - self._clock_us) * 1000, clock_us
        if not 0 < passed_ns < waited_ns + MAX_LEAD_NS:
            passed_ns = 0
            self._feed.restart()
        end = app.SLOT.size + APP_CAR.size
        car = slot[app.SLOT.size : end]
        laps, x, z = _CAR.unpack_from(car)
        if moment := self._feed.step("car", car, now, passed_ns, laps, (x, z)):
            for number in range(min(opponents, app.MAX_OPPONENTS)):
                start = end + number * APP_OPPONENT.size
                moment.buffer.add("opponents", moment, slot[start : start + APP_OPPONENT.size])


def _header_and_count(ring: Page) -> tuple[bytes, int]:
    data = ring.read(app.SLOTS_AT).ljust(app.SLOTS_AT, b"\0")
    return data[: app.HEADER.size], app.COUNT.unpack_from(data, app.COUNT_AT)[0]


def _session(header: bytes) -> Session:
    version, _, *names = app.HEADER.unpack(header)
    if version.rstrip(b"\0") != app.VERSION:
        raise SimlogError(
            "the in-game app is from another version of simlog.",
            "Run `simlog install-ac-app`, and start the session again.",
        )
    return Session("ac", *(name.rstrip(b"\0").decode(errors="replace") for name in names))
