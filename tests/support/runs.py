"""Small runs with known signals, written through the real store."""

import io
import uuid

import numpy as np
import pyarrow as pa
from PIL import Image

from simlog.logger.runs.staged import StagedRun
from simlog.schemas.channels import CHANNELS
from simlog.schemas.mapping import Mapping, load_mapping
from simlog.schemas.run import RunManifest, StreamInfo
from simlog.schemas.tags import clean_tags

WALL = 1_700_000_000


def ns(seconds):
    return np.rint(np.asarray(seconds, float) * 1e9).astype(np.int64)


def ticks(seconds, hz=100, start=0.0):
    return start + np.arange(round(seconds * hz) + 1) / hz


def sim(t, **columns):
    """A stream on simulation time."""
    return {"t_sim_ns": ns(t)} | {k: np.broadcast_to(v, np.shape(t)) for k, v in columns.items()}


def ros(received, header=None, **columns):
    """A stream as ROS gives it. `received` counts from WALL; `header` is absolute."""
    stream = {"t_receive_ns": WALL * 10**9 + ns(received)}
    if header is not None:
        stream["t_header_ns"] = ns(header)
    return stream | {k: np.broadcast_to(v, np.shape(received)) for k, v in columns.items()}


def clock(received, shown):
    return ros(received) | {"t_sim_ns": ns(shown)}


def store(logs, streams, run_id=None, mapping=None, tags=None, infos=None, **manifest):
    """Columns that are named like standard channels are mapped to them."""
    channels = {c: f"{s}:{c}" for s, columns in streams.items() for c in columns if c in CHANNELS}
    manifest = RunManifest(
        **{"source": "test"} | manifest, tags=clean_tags(tags), mapping=Mapping(channels=channels)
    )
    with StagedRun(logs, manifest, load_mapping(mapping)) as staged:
        for name, columns in streams.items():
            kind = "rosgraph_msgs/msg/Clock" if name == "/clock" else None
            staged.declare(name, (infos or {}).get(name, StreamInfo(type=kind)))
            staged.write(name, pa.table(dict(columns)))
        return staged.commit(run_id or uuid.uuid4().hex[:12])


def wander(t, seed):
    """A smooth signal of about unit size, different for each seed."""
    rng = np.random.default_rng(seed)
    return (
        sum(np.sin(2 * np.pi * rng.uniform(0.05, 0.6) * t + rng.uniform(0, 7)) for _ in "abc") / 3
    )


def drive(seed, seconds=10, hz=100):
    """A stream whose channels agree with physics."""
    t = ticks(seconds, hz)
    vx, yaw_rate = 20 + 0.2 * wander(t, seed + 10_000), 0.2 * wander(t, seed)
    return sim(t, vx=vx, yaw_rate=yaw_rate, ay=vx * yaw_rate)


def picture(shade, size=(64, 36), kind="PNG"):
    file = io.BytesIO()
    Image.new("RGB", size, (shade, 100, 200)).save(file, kind)
    return file.getvalue()
