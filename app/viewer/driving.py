"""The routes of the Driving view."""

from starlette.routing import Route

from simlog.viewer.folders import Folders


def routes(folders: Folders) -> list[Route]:
    return []
