"""Counting laps and interventions from Assetto Corsa's pages."""

from typing import Any

from simlog.logger.bridges.assetto.feed import StepStamp

_STILL_KPH, _STILL_S = 1.8, 2.0  # A car that is slower than this for this long has stopped.
_START_S = 30.0  # Before the car has first moved. The start lights hold it for up to 21 s.
_RACING_KPH = 15.0  # A car on the track has rejoined once it is faster than this.
_WHEELS = 4


class RaceMonitor:
    def __init__(self) -> None:
        self.lap_times_s: list[float] = []
        self.events: list[dict[str, Any]] = []
        self.needs_reset = False
        """Whether the user must put the car back on the track: the game has no API for that."""
        self._episode: int | None = None
        self._laps = 0
        self._stopped_at_s = 0.0
        self._slowed = False

    def update(self, moment: StepStamp, physics: dict[str, Any], graphics: dict[str, Any]) -> str:
        """Returns a message for the user when the car needs an intervention, or rejoins."""
        time_s, speed, message = moment.t_sim_ns / 1e9, physics["speedKmh"], ""
        off_track = physics["numberOfTyresOut"] >= _WHEELS
        self._slowed |= off_track or speed < _RACING_KPH
        rejoined = self.needs_reset and self._slowed and not off_track and speed > _RACING_KPH
        if moment.episode != self._episode:
            self._episode, self._laps = moment.episode, graphics["completedLaps"]
            rejoined, self._stopped_at_s = self.needs_reset, time_s + _START_S
        if rejoined:
            self.needs_reset, message = False, "The car is back."
        if graphics["completedLaps"] > self._laps:
            self.lap_times_s.append(graphics["iLastTime"] / 1000)
        self._laps = graphics["completedLaps"]
        if speed > _STILL_KPH:
            self._stopped_at_s = time_s + _STILL_S
        if not (self.needs_reset or rejoined) and (off_track or time_s > self._stopped_at_s):
            cause, lap = "off-track" if off_track else "stopped", len(self.lap_times_s) + 1
            self.needs_reset, self._slowed = True, False
            event = {"time_s": time_s, "lap": lap, "distance_m": graphics["distanceTraveled"]}
            self.events.append(event | {"cause": cause, "episode": moment.episode})
            message = f"Intervention: {cause}. To go on, restart the session or go to the pits."
        return message
