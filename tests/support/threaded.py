"""Running a server of the standard library beside a test."""

import threading
from contextlib import contextmanager


@contextmanager
def in_thread(server):
    """Serves until the block ends, and then closes the server."""
    with server:
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
