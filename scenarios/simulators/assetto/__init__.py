"""Unattended races in Assetto Corsa."""
