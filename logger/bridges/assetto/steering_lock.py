"""Measuring a car's steering lock: UDP gives degrees, and shared memory the share of lock."""

import math
import time

from simlog.logger.bridges.assetto.feed import Feed
from simlog.logger.bridges.assetto.layouts import CAR_INFO
from simlog.logger.bridges.assetto.shared_memory import SharedMemory
from simlog.logger.bridges.assetto.udp import UdpClient

_STEER = CAR_INFO.picker(steer="f")
_LEAST_SHARE = 0.01
_FEWEST, _ENOUGH = 30, 5000
_AGREEMENT = 0.98
_QUEUED_S, _IDLE_S = 0.0005, 0.05
LOCKS_DEG = (30.0, 1500.0)


class LockFit:
    """A line through the origin. The two sources lag each other a little, which averages out."""

    def __init__(self) -> None:
        self.pairs = 0
        self._xx = self._xy = self._yy = 0.0

    def add(self, share: float, degrees: float) -> None:
        if _LEAST_SHARE <= abs(share) <= 1 and math.isfinite(degrees):
            self.pairs += 1
            self._xx += share * share
            self._xy += share * degrees
            self._yy += degrees * degrees

    @property
    def lock_deg(self) -> float | None:
        """None until enough steering has been seen, and while the sources disagree."""
        if self.pairs < _FEWEST or self._xy**2 < _AGREEMENT * self._xx * self._yy:
            return None
        lock = round(self._xy / self._xx)
        return float(lock) if LOCKS_DEG[0] <= lock <= LOCKS_DEG[1] else None


class LockMeter:
    """Listens to UDP only while the pages are live and their car is not yet measured."""

    def __init__(
        self, feed: Feed, pages: SharedMemory, host: str, port: int, fits: dict[str, LockFit]
    ) -> None:
        self._feed, self._pages, self._fits = feed, pages, fits
        self._client = UdpClient(host, port)
        self._address = host, port

    def poll(self) -> None:
        latest = self._feed.latest
        if latest is None or self._feed.state or latest.take.session.game != "ac":
            time.sleep(_IDLE_S)
            return
        car = latest.take.session.car
        fit = self._fits.setdefault(car, LockFit())
        if fit.pairs >= _ENOUGH:
            if self._client.session is not None:
                self._client.close()
                self._client = UdpClient(*self._address)
            time.sleep(_IDLE_S)
            return
        began = time.perf_counter()
        data, session = self._client.receive(), self._client.session
        # A packet that did not have to be waited for has been queued, and may be old.
        fresh = time.perf_counter() - began > _QUEUED_S
        if data and fresh and session and session.car[: len(car)] == car:
            fit.add(self._pages.steering, _STEER.unpack_from(data)[0])

    def close(self) -> None:
        self._client.close()
