"""Which requests the viewer accepts, and the security headers of its responses."""

import base64
import hashlib
import ipaddress
import re
import secrets
from http import HTTPStatus

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HOST = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:]+)\]|(?P<name>[^:\[\]]+))(?::\d{1,5})?")
_IMPORT_MAP = b'{"imports": {"preact": "./preact/preact.mjs"}}'
"""The one inline script of index.html. An import map cannot be a file."""
_IMPORT_MAP_HASH = base64.b64encode(hashlib.sha256(_IMPORT_MAP).digest()).decode()
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self' 'sha256-{_IMPORT_MAP_HASH}'; style-src 'self'; "
        "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-cache",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class SecurityMiddleware:
    """Checks Host, Origin and the token. Without a token, Host must be a loopback name.

    That defeats DNS rebinding. Starlette's TrustedHostMiddleware cannot match 127.0.0.0/8, and its
    CORSMiddleware lets a simple cross-origin POST through.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        response = self._intercept(HTTPConnection(scope))
        if response is None:
            await self._app(scope, receive, send_with_headers)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await response(scope, receive, send_with_headers)

    def _intercept(self, request: HTTPConnection) -> Response | None:
        """A refusal in plain text, which a person may see in place of the page, or a redirect."""
        headers, path = request.headers, request.scope["path"]
        host = headers.get("host", "").lower()
        parsed = _HOST.fullmatch(host)
        if not parsed or not (self._token or is_loopback(parsed["ipv6"] or parsed["name"])):
            return PlainTextResponse(
                "Open the viewer at localhost or 127.0.0.1.", HTTPStatus.FORBIDDEN
            )
        # A link on another site may open the page, but no other site may request data.
        cross_site = path != "/" and headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if cross_site or headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return PlainTextResponse("The viewer answers only its own page.", HTTPStatus.FORBIDDEN)
        if self._token is None:
            return None
        _, port = request.scope["server"]
        cookie = f"simlog-token-{port}"  # A browser shares cookies between the ports of a host.
        if path == "/" and self._is_token(request.query_params.get("token")):
            response = RedirectResponse("/", HTTPStatus.SEE_OTHER)
            response.set_cookie(cookie, self._token, httponly=True, samesite="lax")
            return response
        bearer = headers.get("authorization", "").removeprefix("Bearer ")
        if self._is_token(request.cookies.get(cookie)) or self._is_token(bearer):
            return None
        return PlainTextResponse(
            "Open the address with its token, as `simlog view` printed it.", HTTPStatus.UNAUTHORIZED
        )

    def _is_token(self, given: str | None) -> bool:
        return secrets.compare_digest((given or "").encode(), str(self._token).encode())
