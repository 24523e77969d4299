"""Atomic writes, locks, and the rule for replacing an output."""
