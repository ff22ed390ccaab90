import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        site.requests.append(SimpleNamespace(path=self.path, headers=self.headers))
        # The client hangs up on answers that it refuses.
        with suppress(OSError):
            site.routes[self.path.partition("?")[0]](self)

    def log_message(self, *arguments):
        pass


class Site:
    """A web server on a loopback address. `routes` maps a path to a function that writes the answer."""

    def __init__(self, address, tls):
        self.routes = {}
        self.requests = []
        self._server = HTTPServer((address, 0), _Handler)
        self._server.site = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"http://{address}:{self.port}"
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.01,))
        self._thread.start()

    def add(self, path, body=b"", status=200, reason=None, **headers):
        def answer(handler):
            handler.send_response(status, reason)
            for name, value in headers.items():
                handler.send_header(name.replace("_", "-"), value)
            handler.end_headers()
            handler.wfile.write(body)

        self.routes[path] = answer
        return self.url + path

    def stop(self):
        self._server.shutdown()
        self._thread.join()
        self._server.server_close()


@pytest.fixture
def serve():
    sites = []

    def start(address="127.0.0.1", tls=None):
        sites.append(Site(address, tls))
        return sites[-1]

    yield start
    for site in sites:
        site.stop()


@pytest.fixture
def site(serve):
    return serve()
