"""Grids, and the cells that they expand to."""
