"""A client for a viewer that a test has started.

As a program, it runs `simlog view` with its arguments, prints its models and runs, and stops it.
"""

import http.client
import json
import signal
import subprocess
import sys
from types import SimpleNamespace
from urllib.parse import urlencode, urlsplit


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
            response = connection.getresponse()
            return response.status, response.headers, response.read()
        finally:
            connection.close()

    def __call__(self, path, method="GET", status=200, **query):
        """The decoded body. A `status` of None accepts any."""
        received, headers, body = self.raw(f"/api/{path}?{urlencode(query, doseq=True)}", method)
        assert status in (received, None), body
        return json.loads(body) if "json" in headers["content-type"] else body

    def error(self, status, path, method="GET", **query):
        """The problem in an error response, which must also have a remedy."""
        body = self(path, method, status, **query)
        assert body["remedy"]
        return body["error"]


if __name__ == "__main__":
    command = ["simlog", "view", *sys.argv[1:], "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = json.loads("".join(server.stdout.readline() for _ in range(3)))["url"]
            api = Api(SimpleNamespace(port=urlsplit(url).port))
            print(api("index")["models"], api("runs")["all"], "runs")
        finally:
            server.send_signal(signal.SIGINT)
    sys.exit(server.returncode)
