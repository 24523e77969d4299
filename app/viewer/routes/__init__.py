"""The HTTP API under /api: a module for each view, which lists its routes in `ROUTES`.

Endpoints are plain functions, so Starlette runs them in its thread pool.
"""
