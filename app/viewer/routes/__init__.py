"""The HTTP API under /api: a module of endpoints for each view."""
