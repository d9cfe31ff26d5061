"""An admin_url that gives the answers which a real broker will not."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain, repeat

from kit.database import Database


@contextmanager
def answering(db: Database, *replies: bytes | None, name: str = "odd") -> Iterator[None]:
    """Gives `db` a server that writes `replies` in turn, then the last. None is silence."""
    done = threading.Event()
    turns = chain(replies, repeat(replies[-1]))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            reply = next(turns)
            with suppress(ConnectionError):
                done.wait() if reply is None else self.wfile.write(reply)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        db.sql(
            f"CREATE SERVER {name} FOREIGN DATA WRAPPER pulsar"
            " OPTIONS (url 'pulsar://127.0.0.1:1', admin_url %s)",
            f"http://127.0.0.1:{server.server_port}/",
        )
        try:
            yield
        finally:
            done.set()
            server.shutdown()


def http(body: bytes, status: int = 200, length: int | None = None) -> bytes:
    return b"HTTP/1.0 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, length or len(body), body)
