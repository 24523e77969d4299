"""Assetto Corsa: its shared memory, UDP telemetry, in-game app and window."""
