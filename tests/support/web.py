"""A stand-in for DuckDuckGo's instant answers."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from support.threaded import in_thread


@contextmanager
def instant_answers(reply):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *arguments):
            pass

    with in_thread(HTTPServer(("127.0.0.1", 0), Handler)) as server:
        yield f"http://127.0.0.1:{server.server_port}"
