"""The routes that all views use: what is on disk, and a websocket that tells what has changed.

The page sends the topics that it shows, such as `run:ID`, and receives the names of those that
changed. It then requests the data at its own pace, so nothing queues up for a slow page.
"""

import asyncio
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.websockets import WebSocket, WebSocketDisconnect

from simlog.schemas.channels import CHANNELS
from simlog.schemas.errors import SimlogError
from simlog.schemas.extras import EXTRAS
from simlog.trainers.folder import WEIGHTS, Model
from simlog.viewer.browse.stamps import file_stamp, folder_stamp
from simlog.viewer.browse.workspace import Workspace
from simlog.viewer.routes.grids import grid_stamp

_TOPICS = TypeAdapter(list[str])
_MAX_TOPICS = 64
_LIVE_POLL_S, _IDLE_POLL_S = 0.05, 0.5


def index(workspace: Workspace) -> dict[str, Any]:
    names = {kind: list(paths) for kind, paths in workspace.index().items()}
    units = {name: channel.unit for name, channel in (CHANNELS | EXTRAS).items() if name != "frame"}
    return {**names, "logs": str(workspace.logs), "units": units}


def _version(workspace: Workspace, topic: str) -> tuple[object, bool]:
    """A value that changes whenever the topic does, and whether it is being recorded."""
    kind, _, name = topic.partition(":")
    try:
        if kind == "run":
            reader = workspace.loader(name).reader
            return (reader.stamp, reader.journal_stamp), reader.live
        if kind == "runs":
            workspace.catalog.entries()  # Scans the folder if a scan is due.
            return workspace.catalog.version, False
        if kind == "weights":
            return file_stamp(workspace.path("models", name) / WEIGHTS), False
        if (path := workspace.index().get(kind, {}).get(name)) is None:
            return (workspace.index() if kind == "index" else None), False
        if kind == "grids":
            return grid_stamp(workspace, path), False
        if kind == "models":
            return (folder_stamp(path), Model(path).status()), False
        return (folder_stamp(path) if path.is_dir() else file_stamp(path)), False
    except (SimlogError, OSError) as error:
        return str(error), False


async def watch(socket: WebSocket) -> None:
    workspace: Workspace = socket.app.state.workspace
    topics: list[str] = []
    previous: dict[str, tuple[object, bool]] = {}
    await socket.accept()
    with suppress(WebSocketDisconnect, ValidationError, KeyError):  # KeyError: a binary message.
        while True:
            wait_s = _LIVE_POLL_S if any(live for _, live in previous.values()) else _IDLE_POLL_S
            with suppress(asyncio.TimeoutError):
                text = await asyncio.wait_for(socket.receive_text(), wait_s)
                topics = _TOPICS.validate_json(text)[:_MAX_TOPICS]
            versions = await run_in_threadpool(
                lambda names: {topic: _version(workspace, topic) for topic in names}, topics
            )
            # A new topic counts as changed: it may have, since the page last requested it.
            if changed := [topic for topic in versions if versions[topic] != previous.get(topic)]:
                await socket.send_json(changed)
            previous = versions
