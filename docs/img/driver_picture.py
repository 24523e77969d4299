"""Draws driver.jpg from a run that `simlog drive` recorded.

python docs/img/driver_picture.py logs/RUN
"""

import io
import json
import sys
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from PIL import Image

import simlog

run = Path(sys.argv[1])
drive = json.loads((run / "run.json").read_bytes())["details"]["drive"]
frames, said, state = (
    pl.read_parquet(next((run / "streams").glob(f"*{name}*"))).sort("t_sim_ns")
    for name in ("frames", "predictions", "state")
)
rows = frames.join(said, "t_sim_ns").join(state, "t_sim_ns").sort("t_sim_ns")
track = simlog.load_track(drive["track"])

figure = Figure((11, 3.9), layout="constrained")
axes = figure.subplot_mosaic("m12\nm34", width_ratios=[1.3, 1, 1])
plan = axes["m"]
plan.plot(track.x, track.y, color="0.85", linewidth=9, zorder=0)
dots = plan.scatter(state["x"][::5], state["y"][::5], 2, state["speed"][::5] * 3.6, cmap="plasma")
bar = plan.inset_axes((0.2, -0.06, 0.6, 0.03))
figure.colorbar(dots, bar, format="%d km/h", orientation="horizontal", ticks=[0, 100, 200])
plan.set(aspect="equal")
plan.set_title(
    f"Unseen track {drive['track']}: {drive['laps']} laps, {drive['interventions']} "
    f"interventions,\n{drive['lap_time_ratio']:.2f} times the oracle's lap time",
    fontsize=10,
)
for number, share in enumerate((0.09, 0.3, 0.55, 0.83), 1):
    row = rows.row(round((1 + share) * len(rows) / drive["laps"]), named=True)
    pedal = max(("throttle", "brake"), key=lambda name: row[f"predicted.{name}"])
    degrees = np.degrees(row["predicted.steering_wheel_angle"])
    axes[str(number)].imshow(Image.open(io.BytesIO(row["image"])))
    axes[str(number)].set_title(
        f"{number}: {row['speed'] * 3.6:.0f} km/h, {abs(degrees):.0f}° "
        f"{'left' if degrees > 0 else 'right'}, {pedal} {row[f'predicted.{pedal}']:.0%}",
        fontsize=10,
    )
    circle = {"boxstyle": "circle", "facecolor": "white"}
    plan.text(row["x"], row["y"], number, ha="center", va="center", fontsize=9, bbox=circle)
for each in axes.values():
    each.axis("off")
figure.savefig(Path(__file__).with_name("driver.jpg"), dpi=100, pil_kwargs={"quality": 85})
