"""Runs: opening, writing and listing them, and which of them are current."""
