"""Checks of a run against its clock, its sensors' limits and physics."""
