"""Mapping the columns that have the names of standard channels."""

import pyarrow as pa

from simlog.schemas.channels import names_channel
from simlog.schemas.mapping import ChannelSource
from simlog.schemas.run import RunManifest


def holds_frames(schema: pa.Schema) -> bool:
    binary = (pa.binary(), pa.large_binary())
    return "frame" in schema.names and schema.field("frame").type in binary


def map_by_name(manifest: RunManifest, stream: str, schema: pa.Schema) -> None:
    """Add a stream's channels, in SI. Those that an earlier stream gave become alternatives."""
    channels, pictures = manifest.mapping.channels, holds_frames(schema)
    for name in schema.names:
        if not names_channel(name, pictures):
            continue
        if name in channels:
            manifest.alternatives.setdefault(name, []).append(f"{stream}:{name}")
        else:
            channels[name] = ChannelSource(source=f"{stream}:{name}")
