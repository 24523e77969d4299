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

from simlog.schemas.errors import DiskError, SimlogError, UsageError
from simlog.viewer.browse.frames import open_image
from simlog.viewer.errors import NotFoundError, RunBusyError

_BROWSER_FORMATS = {"JPEG": "image/jpeg", "PNG": "image/png", "WEBP": "image/webp"}
_STATUSES = {
    UsageError: HTTPStatus.BAD_REQUEST,
    NotFoundError: HTTPStatus.NOT_FOUND,
    RunBusyError: HTTPStatus.CONFLICT,
    DiskError: HTTPStatus.INTERNAL_SERVER_ERROR,
    # The data is damaged, or lacks what the request needs.
    SimlogError: HTTPStatus.UNPROCESSABLE_ENTITY,
}


class OrjsonResponse(JSONResponse):
    """Writes numpy arrays without converting them to lists, and NaN as null."""

    def render(self, content: object) -> bytes:
        options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
        return orjson.dumps(content, _fallback, options)


def _fallback(value: object) -> object:
    """For what orjson cannot write itself, such as an array that is not contiguous."""
    return value.tolist() if isinstance(value, np.ndarray) else str(value)


def png_response(image: Image.Image) -> Response:
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return Response(file.getvalue(), media_type="image/png")


def image_response(data: bytes) -> Response:
    """The type comes from the content, so that nothing in a run is ever served as a page."""
    with open_image(data) as image:
        if image.format in _BROWSER_FORMATS:
            return Response(data, media_type=_BROWSER_FORMATS[image.format])
        return png_response(image.convert("RGB"))


def _simlog_error(request: Request, error: SimlogError) -> Response:
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return OrjsonResponse({"error": error.problem, "remedy": error.remedy}, status)


def _file_error(request: Request, error: OSError) -> Response:
    kind = NotFoundError if isinstance(error, FileNotFoundError) else DiskError
    return _simlog_error(request, kind(f"{error}.", "Check the path and its permissions."))


def _routing_error(request: Request, error: HTTPException) -> Response:
    problem = f"{request.method} {request.scope['path']}: {error.detail}."
    body = {"error": problem, "remedy": "Open the address that `simlog view` printed."}
    return OrjsonResponse(body, error.status_code, error.headers)


ERROR_HANDLERS: dict[type[Exception], Any] = {
    SimlogError: _simlog_error,
    OSError: _file_error,
    HTTPException: _routing_error,
}
