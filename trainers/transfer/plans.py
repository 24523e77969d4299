"""The grid and the recipes that `sim_to_real` writes, as the text of their files."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from simlog.logger.dataset.loading import Dataset
from simlog.logger.runs.run import Run
from simlog.scenarios.identification.result import CarFit
from simlog.schemas.car import KPH_PER_MPS, MAX_MU, Car

_LAPS, _SLOW_BENDS, _TESTS, _WINDOWS, _REPLAYS = 12, 16, 8, 32, 256
_SLOW_KPH = 22  # With a wheelbase of 1 m. It grows with the root of that.
_REPLAY_S = 15
_LEAST_MU, _MORE_MU, _MORE_SPEED = 0.25, 1.2, 1.15
_MAX_ROAD_DEG = 5.0
_MAX_ROUGHNESS = 16  # ISO 8608's class A. The fitted sensors' noise has the rest of the vibration.
_REPLAY_MU = 0.88, 1.15  # Times the run's own.


def _range(low: float, high: float) -> str:
    return f"{{ from = {low:.3g}, to = {high:.3g} }}"


def _sample(count: int, seed: int, each: str = "") -> str:
    repeated = f', each = ["{each}"]' if each else ""
    return f'sample = {{ method = "latin-hypercube", count = {count}, seed = {seed}{repeated} }}'


def grid_text(
    car: Car, fit: CarFit, real: Dataset, runs: Mapping[str, Run], folder: Path, seed: int
) -> str:
    """Cars around the fit, on laps, in standard tests and in replays of the real driving."""
    speed = next(name for name in ("vx", "speed") if name in real.channels)
    fastest = _MORE_SPEED * real.manifest.statistics[speed].max * KPH_PER_MPS
    fastest = min(fastest, 0.95 * car.powertrain.top_speed_kph)
    most_mu = min(_MORE_MU * max(run.mu.value for run in fit.runs.values()), MAX_MU)
    mu = _range(min(_LEAST_MU, most_mu / 2), most_mu)
    bank, slope = (min(2 * fit.road[f"{key}_sd_deg"], _MAX_ROAD_DEG) for key in ("bank", "slope"))
    slow_kph = min(_SLOW_KPH * math.sqrt(car.body.wheelbase), fastest)
    lock_deg = math.degrees(car.full_lock)
    seeds = "{ from = 0, to = 999999, step = 1 }"
    head = f"""# Written by simlog sim-to-real, which keeps your edits.
[vary]
car = "car.toml"
car_seed = {seeds}    # Each cell draws a car from the file's [uncertainty].
road.seed = {seeds}
road.bank_sd_deg = {_range(0, max(bank, 0.1))}
road.slope_sd_deg = {_range(0, max(slope, 0.1))}
road.roughness = {_range(1, _MAX_ROUGHNESS)}

# Laps from ice to dry asphalt, with and without slides.
[[cases]]
maneuver = "race-track"
driver = ["careful", "sliding"]
track = {seeds}
mu = {mu}
speed_kph = {_range(0.5 * fastest, fastest)}
{_sample(_LAPS, seed, "driver")}

# Slow bends, which show the car's geometry.
[[cases]]
maneuver = "j-turn"
mu = {_range(0.7 * most_mu, most_mu)}
speed_kph = {_range(0.4 * slow_kph, slow_kph)}
steer_deg = {_range(0.05 * lock_deg, 0.3 * lock_deg)}
hold_s = 5
{_sample(_SLOW_BENDS, seed)}

# Quick steering, up to a spin.
[[cases]]
maneuver = ["sine-sweep", "sine-with-dwell", "fishhook"]
mu = {mu}
speed_kph = {_range(0.25 * fastest, 0.8 * fastest)}
{_sample(_TESTS, seed, "maneuver")}
"""
    replays, windows = [], list(_hardest_windows(real, runs, speed))
    for number, (run_id, episode, from_s, to_s) in enumerate(windows):
        own = (min(factor * fit.runs[run_id].mu.value, MAX_MU) for factor in _REPLAY_MU)
        replays.append(f"""
[[cases]]
maneuver = "replay"
log = {json.dumps(_relative(runs[run_id].folder, folder), ensure_ascii=False)}
episode = {episode}
from_s = {from_s:.2f}
to_s = {to_s:.2f}
mu = {_range(*own)}
steer_scale = {_range(0.8, 1.2)}
{_sample(_REPLAYS // len(windows), seed * _WINDOWS + number)}
""")
    return (
        head
        + "\n# The real steering and speed, on more and on less grip." * bool(replays)
        + "".join(replays)
    )


def _relative(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # On another drive of Windows.
        return path.resolve().as_posix()


def _hardest_windows(
    real: Dataset, runs: Mapping[str, Run], speed: str
) -> Iterator[tuple[str, int, float, float]]:
    """Stretches of forward driving with no gap: run, episode, and seconds from its start."""
    if not {"steering_wheel_angle", "road_wheel_angle"} & set(real.channels):
        return
    rows = real.read("train").filter(pl.col("run_id").is_in(list(runs)))
    length, forward = math.ceil(_REPLAY_S * real.manifest.rate_hz), pl.col(speed) > 1
    rows = rows.with_columns(cut=pl.Series(~real.follows(rows)) | ~forward).with_columns(
        stretch=pl.col("cut").cum_sum()
    )
    windows = (
        rows.filter(forward)
        .with_columns(part=pl.int_range(pl.len()).over("stretch") // length)
        .group_by("stretch", "part", maintain_order=True)
        .agg(
            pl.col("run_id", "episode").first(),
            first=pl.col("t_ns").first(),
            last=pl.col("t_ns").last(),
            rows=pl.len(),
            cornering=pl.col("ay").abs().mean(),
        )
        .filter(pl.col("rows") > length // 3)
        .sort("cornering", descending=True, maintain_order=True)
        .head(_WINDOWS)
        .sort("stretch", "part")
    )
    for run_id, episode, first, last in windows["run_id", "episode", "first", "last"].iter_rows():
        start = runs[run_id].episodes()[episode][0]
        yield run_id, episode, (first - start) / 1e9, (last - start) / 1e9


def simulated_recipe(inputs: Sequence[str], rate_hz: float, seed: int) -> str:
    return f"""# The simulated runs. Written by simlog sim-to-real, which keeps your edits.
rate = {rate_hz:g}
channels = {json.dumps([*inputs, "sideslip"])}
gravity = true
seed = {seed}
filter.sideslip = {{ min = -0.6, max = 0.6 }}    # Up to 35 degrees of a spin.
split = {{ train = 90, test = 10 }}
"""


def real_recipe(channels: Sequence[str], rate_hz: float, run_ids: Sequence[str]) -> str:
    """With `sideslip` among the channels, rows that lack it stay, as the history of the others."""
    listed = "".join(f"    {json.dumps(run_id, ensure_ascii=False)},\n" for run_id in run_ids)
    labelled = "sideslip" in channels
    return f"""# Real runs. Written by simlog sim-to-real, which keeps your edits.
rate = {rate_hz:g}
channels = {json.dumps(list(channels))}
missing = "{"keep" if labelled else "drop"}"
split = {{ train = 100 }}

[select]
include = ["superseded", "model-driven", "rejected"]
mix = ["origins", "cars"]
runs = [
{listed}]
"""
