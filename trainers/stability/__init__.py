"""Estimating roll and sideslip from a car's low-cost sensors."""
