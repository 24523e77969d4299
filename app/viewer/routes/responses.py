"""JSON and image responses, and the response that each kind of error gets."""

import io
from http import HTTPStatus
from typing import Any

import numpy as np
import orjson
from PIL import Image
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from simlog.schemas.errors import DiskError, NotFoundError, RunBusyError, SimlogError, UsageError
from simlog.viewer.browse.frames import open_image

_BROWSER_FORMATS = {"JPEG": "image/jpeg", "PNG": "image/png", "WEBP": "image/webp"}
_STATUSES = {
    UsageError: HTTPStatus.BAD_REQUEST,
    NotFoundError: HTTPStatus.NOT_FOUND,
    RunBusyError: HTTPStatus.CONFLICT,
    DiskError: HTTPStatus.INTERNAL_SERVER_ERROR,
    # The data is damaged, or lacks what the request needs.
    SimlogError: HTTPStatus.UNPROCESSABLE_ENTITY,
}


def respond(content: object, status: int = HTTPStatus.OK) -> Response:
    """Bytes are an encoded picture, an image becomes a PNG, and anything else JSON."""
    if isinstance(content, bytes):
        # The type comes from the content, so that nothing in a run is ever served as a page.
        with open_image(content) as image:
            if image.format in _BROWSER_FORMATS:
                return Response(content, media_type=_BROWSER_FORMATS[image.format])
            return respond(image.convert("RGB"))
    if isinstance(content, Image.Image):
        file = io.BytesIO()
        content.save(file, "PNG", compress_level=1)
        return Response(file.getvalue(), media_type="image/png")
    # orjson writes numpy arrays without converting them to lists, and NaN as null.
    body = orjson.dumps(content, _fallback, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)
    return Response(body, status, media_type="application/json")


def _fallback(value: object) -> object:
    """For what orjson cannot write itself, such as an array that is not contiguous."""
    return value.tolist() if isinstance(value, np.ndarray) else str(value)


def _simlog_error(request: Request, error: SimlogError) -> Response:
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return respond({"error": error.problem, "remedy": error.remedy}, status)


def _file_error(request: Request, error: OSError) -> Response:
    kind = NotFoundError if isinstance(error, FileNotFoundError) else DiskError
    return _simlog_error(request, kind(f"{error}.", "Check the path and its permissions."))


def _routing_error(request: Request, error: HTTPException) -> Response:
    problem = f"{request.method} {request.scope['path']}: {error.detail}."
    body = {"error": problem, "remedy": "Open the address that `simlog view` printed."}
    return JSONResponse(body, error.status_code, error.headers)


ERROR_HANDLERS: dict[type[Exception], Any] = {
    SimlogError: _simlog_error,
    OSError: _file_error,
    HTTPException: _routing_error,
}
