"""How long after its moment each channel of a resampled row can be known."""

from simlog.logger.signals.mounting import needed_for
from simlog.logger.signals.resample import Aligned, Rate
from simlog.logger.signals.series import Signals, derived_channels
from simlog.schemas.mapping import Mapping
from simlog.schemas.timing import ChannelTiming


def channel_timings(
    aligned: Aligned, signals: Signals, mapping: Mapping, rate: Rate
) -> dict[str, ChannelTiming]:
    """The wait for the low-pass, plus that for a late sensor or for another stream."""
    timings, derived = {}, derived_channels(mapping)
    for name in signals.series:
        filtered_ns = aligned.latencies_ns.get(name, 0)
        sources = derived.get(name, (name,))  # A derived channel has the times of the first.
        source = mapping.entry(sources[0])
        timings[name] = ChannelTiming(
            latency_s=(filtered_ns + signals.latencies_ns.get(name, 0)) / 1e9,
            shift_s=source.shift_s if source else 0.0,
            interpolated=filtered_ns > rate.lookahead_ns,
            mounted=bool(needed_for(mapping, set(sources))),
        )
    return timings
