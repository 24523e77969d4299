"""Closing the loop: capture, model, controls."""
