"""Sweeps over Gymnasium environments."""
