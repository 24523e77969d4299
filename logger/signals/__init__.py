"""From stored streams to standard channels: time, mapping and resampling."""
