"""Scenario grids and the simulators that drive them."""
