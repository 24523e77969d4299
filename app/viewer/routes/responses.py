"""Turning a plain function into a route: pydantic checks the query, and errors become JSON."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, get_origin, get_type_hints

import numpy as np
import orjson
from PIL import Image
from pydantic import ValidationError, validate_call
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from simlog.schemas.errors import SimlogError
from simlog.schemas.userfiles import describe_invalid
from simlog.viewer.browse.workspace import NotFoundError

_PICTURES = {"JPEG": "image/jpeg", "PNG": "image/png", "WEBP": "image/webp"}


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray) else str(value)


def as_json(value: object, status: int = 200) -> Response:
    """NaN becomes null."""
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    return Response(orjson.dumps(value, _plain, options), status, media_type="application/json")


@contextmanager
def opened_picture(data: bytes) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(data)) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise SimlogError("this picture is damaged.", "Step to another frame.") from None


def as_png(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def as_picture(data: bytes) -> Response:
    """Typed by its content, so that nothing in a run is ever served as a page."""
    with opened_picture(data) as image:
        if image.format in _PICTURES:
            return Response(data, media_type=_PICTURES[image.format])
        return Response(as_png(image.convert("RGB")), media_type="image/png")


def route(path: str, function: Callable[..., Any], method: str = "GET") -> Route:
    """Bad data is an answer like any other, `{"error"}` with status 200: the page shows it."""
    checked = validate_call(function)
    lists = {name for name, hint in get_type_hints(function).items() if get_origin(hint) is list}

    def answer(arguments: dict[str, Any]) -> Response:
        try:
            result = checked(**arguments)
            return as_picture(result) if isinstance(result, bytes) else as_json(result)
        except ValidationError as error:
            return as_json({"error": describe_invalid(error), "remedy": ""}, 400)
        except SimlogError as error:
            status = 404 if isinstance(error, NotFoundError) else 200
            return as_json({"error": error.problem, "remedy": error.remedy}, status)
        except OSError as error:
            return as_json({"error": f"{error}.", "remedy": "Check the path and its rights."})

    async def endpoint(request: Request) -> Response:
        query = request.query_params
        arguments = {name: query.getlist(name) if name in lists else query[name] for name in query}
        return await run_in_threadpool(answer, arguments)

    return Route(f"/api/{path}", endpoint, methods=[method])
