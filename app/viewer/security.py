"""Who may talk to the viewer, and what a browser may do with its answers."""

import ipaddress
import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HOST = re.compile(r"(?:\[([0-9a-f:]+)\]|([^:\[\]]+))(?::\d{1,5})?")
_COOKIE = "simlog-token"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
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


class Guard:
    """Without a token, Host must name this machine, which defeats DNS rebinding."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = self._instead(HTTPConnection(scope))
        if answer and scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await (answer or self._app)(scope, receive, with_headers)

    def _instead(self, request: HTTPConnection) -> Response | None:
        headers, path = request.headers, request.scope["path"]
        host = headers.get("host", "").lower()
        named = _HOST.fullmatch(host)
        if not named or not (self._token or is_loopback(named[1] or named[2])):
            return PlainTextResponse("Open the viewer at localhost or 127.0.0.1.", 403)
        # A link from elsewhere may open the page. Nothing from elsewhere may ask for data.
        foreign = path != "/" and headers.get("sec-fetch-site") in ("cross-site", "same-site")
        if foreign or headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return PlainTextResponse("The viewer answers only its own page.", 403)
        if self._token is None:
            return None
        cookie = f"{_COOKIE}-{(request.scope.get('server') or ('', 0))[1]}"
        if path == "/" and self._is_token(request.query_params.get("token")):
            answer = RedirectResponse("/", 303)
            answer.set_cookie(cookie, self._token, httponly=True, samesite="lax")
            return answer
        bearer = headers.get("authorization", "").removeprefix("Bearer ")
        if self._is_token(request.cookies.get(cookie)) or self._is_token(bearer):
            return None
        return PlainTextResponse(
            "Open the address with its token, as `simlog view` printed it.", 401
        )

    def _is_token(self, given: str | None) -> bool:
        return secrets.compare_digest((given or "").encode(), str(self._token).encode())
