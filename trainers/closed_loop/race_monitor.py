"""Counting laps and interventions from Assetto Corsa's pages."""

from typing import Any

from simlog.logger.bridges.assetto.feed import Moment

_STILL_KPH, _STILL_S = 1.8, 2.0
_START_S = 20.0  # Before the car has first moved, the start lights may be holding it.
_RACING_KPH = 15.0


class Marshal:
    def __init__(self) -> None:
        self.lap_times_s: list[float] = []
        self.events: list[dict[str, Any]] = []
        self.waiting = False
        """Whether the car needs putting back. The game offers no way to do that from outside."""
        self._episode: int | None = None
        self._laps = 0
        self._due_s = 0.0
        self._slowed = False

    def watch(self, now: Moment, physics: dict[str, Any], graphics: dict[str, Any]) -> str:
        """Returns news for the user whenever the car leaves the race or rejoins it."""
        time_s, speed, news = now.t_sim_ns / 1e9, physics["speedKmh"], ""
        off = physics["numberOfTyresOut"] >= 4
        self._slowed |= off or speed < _RACING_KPH
        rejoined = self.waiting and self._slowed and not off and speed > _RACING_KPH
        if now.episode != self._episode:
            self._episode, self._laps = now.episode, graphics["completedLaps"]
            rejoined, self._due_s = self.waiting, time_s + _START_S
        if rejoined:
            self.waiting, news = False, "The car is back."
        if graphics["completedLaps"] > self._laps:
            self.lap_times_s.append(graphics["iLastTime"] / 1000)
        self._laps = graphics["completedLaps"]
        if speed > _STILL_KPH:
            self._due_s = time_s + _STILL_S
        if not (self.waiting or rejoined) and (off or time_s > self._due_s):
            cause, lap = "off-track" if off else "stopped", len(self.lap_times_s) + 1
            self.waiting, self._slowed = True, False
            place = graphics["distanceTraveled"]
            self.events.append({"time_s": time_s, "lap": lap, "distance_m": place, "cause": cause})
            news = f"Intervention: {cause}. Restart the session, or go to the pits, to drive on."
        return news
