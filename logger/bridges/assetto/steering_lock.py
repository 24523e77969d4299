"""Measuring a car's steering lock: UDP gives degrees, and shared memory the share of lock."""

import math
import time
from collections import deque
from statistics import median

from simlog.logger.bridges.assetto.feed import GameState
from simlog.logger.bridges.assetto.layouts import CAR_INFO
from simlog.logger.bridges.assetto.pages import UNNAMED
from simlog.logger.bridges.assetto.shared_memory import SharedMemory
from simlog.logger.bridges.assetto.udp import UdpClient

MIN_LOCK_DEG, MAX_LOCK_DEG = 30.0, 1500.0

_STEER = CAR_INFO.unpacker(speedKmh="f", steer="f")
_MIN_SHARE = 0.005
_REFIT_SAMPLES, _SETTLED_SAMPLES = 30, 2000
_MAX_SPREAD = 0.03
"""The ratios' median absolute deviation, as a share of their median."""
_IDLE_S = 0.05


class LockFit:
    """The median of degrees over share of lock, which is robust to pairs from different steps."""

    def __init__(self) -> None:
        self._ratios: deque[float] = deque(maxlen=_SETTLED_SAMPLES)
        self._added = 0
        self.lock_deg: float | None = None
        """None until enough steering has been seen, and half of it agrees."""

    @property
    def settled(self) -> bool:
        return self._added >= _SETTLED_SAMPLES and self.lock_deg is not None

    def add(self, share: float, degrees: float) -> None:
        if not (_MIN_SHARE <= abs(share) <= 1 and math.isfinite(degrees)):
            return
        self._ratios.append(degrees / share)
        self._added += 1
        if self._added % _REFIT_SAMPLES == 0:
            lock = median(self._ratios)
            spread = median(abs(ratio - lock) for ratio in self._ratios)
            if spread <= _MAX_SPREAD * lock and MIN_LOCK_DEG <= round(lock) <= MAX_LOCK_DEG:
                self.lock_deg = float(round(lock))


class LockMeter:
    """Listens to UDP only while the pages are live and their car is not yet measured."""

    def __init__(
        self, feed: GameState, pages: SharedMemory, host: str, port: int, fits: dict[str, LockFit]
    ) -> None:
        self._feed, self._pages, self._fits = feed, pages, fits
        self._client = UdpClient(host, port)
        self._address = host, port

    def poll(self) -> None:
        latest = self._feed.latest
        if latest is None or self._feed.state or latest.buffer.session.game != "ac":
            time.sleep(_IDLE_S)
            return
        car = latest.buffer.session.car
        fit = self._fits.setdefault(car, LockFit())
        if fit.settled:
            if self._client.session is not None:
                self._client.close()
                self._client = UdpClient(*self._address)
            time.sleep(_IDLE_S)
            return
        data, session = self._client.receive(), self._client.session
        if data and session and (session.car == car or car.startswith(UNNAMED)):
            speed, degrees = _STEER.unpack_from(data)
            steps = list(self._pages.recent_steering)[::-1]
            # The same speed marks the same step. If that was missed, the newest is the nearest.
            _, newest_share = steps[0]
            fit.add(next((share for kph, share in steps if kph == speed), newest_share), degrees)

    def close(self) -> None:
        self._client.close()
