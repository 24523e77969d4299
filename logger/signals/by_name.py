"""Mapping the columns that have the names of standard channels."""

import pyarrow as pa

from simlog.schemas.channels import names_channel
from simlog.schemas.mapping import ChannelSource
from simlog.schemas.run import RunManifest


def map_by_name(manifest: RunManifest, stream: str, schema: pa.Schema) -> None:
    """Add a stream's channels, in SI. Those that an earlier stream gave become alternatives."""
    channels, binary = manifest.mapping.channels, (pa.binary(), pa.large_binary())
    if pictures := "frame" in schema.names and schema.field("frame").type in binary:
        manifest.streams[stream].kind = "frames"
    for name in schema.names:
        if not names_channel(name, pictures):
            continue
        if name in channels:
            manifest.alternatives.setdefault(name, []).append(f"{stream}:{name}")
        else:
            channels[name] = ChannelSource(source=f"{stream}:{name}")
