"""Driving a grid's cells into a logs folder, and telling where each stands."""
