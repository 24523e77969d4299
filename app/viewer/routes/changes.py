"""The websocket that tells a page what has changed on disk.

The page sends the topics that it shows, and hears only their names. It then asks for what it
needs at its own pace, so nothing queues up for a slow one. Writers never know of the viewer.
"""

import asyncio
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.routing import WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from simlog.scenarios.sweep.status import FAILURES
from simlog.schemas import dataset as datasets
from simlog.schemas.errors import SimlogError
from simlog.trainers import folder as models
from simlog.viewer.browse.incremental import file_stamp
from simlog.viewer.browse.workspace import Folders

_TOPICS = TypeAdapter(list[str])
_MOST_TOPICS = 64
_LIVE_S, _IDLE_S = 0.05, 0.5


def _stamp(folders: Folders, topic: str) -> tuple[object, bool]:
    """Something that changes with the topic, and whether it is being recorded."""
    kind, _, name = topic.partition(":")
    with suppress(SimlogError, OSError):
        if kind == "run":
            reader = folders.traces(name).reader
            return reader.stamp, reader.live
        if kind == "runs":
            folders.catalog.entries()
            return (folders.catalog.version, file_stamp(folders.logs / FAILURES)), False
        if kind == "index":
            return folders.found(), False
        if path := folders.found().get(kind, {}).get(name):
            files = [path, *(path / n for n in (datasets.MANIFEST, models.MANIFEST, models.CURVES))]
            files += sorted(path.glob(f"{models.EVALUATIONS}/*/{models.EVALUATION}"))
            return [file_stamp(file) for file in files], False
    return None, False


def route(folders: Folders) -> WebSocketRoute:
    async def watch(socket: WebSocket) -> None:
        await socket.accept()
        topics: list[str] = []
        seen: dict[str, object] = {}
        wait_s = _IDLE_S
        with suppress(WebSocketDisconnect, ValidationError, KeyError):
            while True:
                with suppress(asyncio.TimeoutError):
                    text = await asyncio.wait_for(socket.receive_text(), wait_s)
                    topics = _TOPICS.validate_json(text)[:_MOST_TOPICS]
                now = await run_in_threadpool(
                    lambda asked: {topic: _stamp(folders, topic) for topic in asked}, topics
                )
                # A new topic counts as changed: it may have, since the page last asked for it.
                if changed := [topic for topic in now if now[topic] != seen.get(topic)]:
                    await socket.send_json(changed)
                seen = dict(now)
                wait_s = _LIVE_S if any(live for _, live in now.values()) else _IDLE_S

    return WebSocketRoute("/{any:path}", watch)  # The static files could not answer one.
