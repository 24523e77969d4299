"""Asking a viewer that a test has started."""

import http.client
import json
from urllib.parse import urlencode


class Api:
    def __init__(self, viewer):
        self.viewer = viewer
        self.origin = f"http://127.0.0.1:{viewer.port}"

    def raw(self, target, method="GET", **headers):
        """The status, headers and body. The connection is always to the viewer on loopback."""
        connection = http.client.HTTPConnection("127.0.0.1", self.viewer.port, timeout=120)
        try:
            sent = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request(method, target, headers=sent)
            answer = connection.getresponse()
            return answer.status, answer.headers, answer.read()
        finally:
            connection.close()

    def __call__(self, path, method="GET", status=200, **query):
        got, headers, body = self.raw(f"/api/{path}?{urlencode(query, doseq=True)}", method)
        assert got == status, body
        return json.loads(body) if "json" in headers["content-type"] else body
