"""Helpers and stand-ins for the tests."""
