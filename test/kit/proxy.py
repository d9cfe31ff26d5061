"""A TCP proxy on loopback that misbehaves on request.

A standalone broker answers lookups with proxy_through_service_url, so a client that is given the
proxy's URL sends everything through it.
"""

import socket
import struct
import threading
import time
from contextlib import suppress
from typing import Literal

from kit.host import free_ports

Direction = Literal["requests", "replies"]

# How the command that attaches a producer begins: its type, and the tag of its body.
PRODUCER_COMMAND = b"\x08\x05\x2a"


class Proxy:
    """Holding and delay apply to present and future connections."""

    def __init__(self, target_port: int) -> None:
        self.port = free_ports()
        self.url = f"pulsar://127.0.0.1:{self.port}"
        self.delay = 0.0  # seconds before each piece is passed on
        self.accepted = 0
        self.target_port = target_port  # of future connections
        self._tear_size: int | None = None
        self._listener: socket.socket | None = None
        self._sockets: set[socket.socket] = set()
        self._stranded: set[socket.socket] = set()
        self._resetting: set[socket.socket] = set()
        self._producing: set[socket.socket] = set()
        self._held: set[Direction] = set()
        self._only_producers = False
        self._waiting: list[Direction] = []
        self._changed = threading.Condition()

    def open(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", self.port))
        threading.Thread(target=self._accept, args=[self._listener], daemon=True).start()

    def close(self) -> None:
        """Cuts the connections, and refuses new ones until open()."""
        with self._changed:
            if self._listener:
                self._listener.shutdown(socket.SHUT_RDWR)
                self._listener = None
            self.cut()

    def cut(self) -> None:
        """Ends the connections. What was held back is lost."""
        with self._changed:
            for each in self._sockets:
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)
            self._sockets.clear()
            self._changed.notify_all()

    def reset(self) -> None:
        """Like cut(), but each client gets a TCP reset in place of the end of its stream."""
        with self._changed:
            for each in self._clients():
                with suppress(OSError):
                    each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    each.shutdown(socket.SHUT_RD)
                self._resetting.add(each)
                self._sockets.remove(each)
            self.cut()

    def tear(self, size: int = 0) -> None:
        """Passes on half of the next reply of at least this size, and then holds the replies."""
        self._tear_size = size

    def half_close(self) -> None:
        """Each client reads the end of its stream, though it can still write."""
        with self._changed:
            self._shut_clients(socket.SHUT_WR)

    def strand(self) -> None:
        """Ends the connections for the clients, and keeps that from the broker until release()."""
        with self._changed:
            self._stranded |= self._sockets
            self._shut_clients(socket.SHUT_RDWR)

    def hold(self, *directions: Direction, only_producers: bool = False) -> None:
        """Holds back these directions, and lets the other flow."""
        with self._changed:
            self._held = set(directions)
            self._only_producers = only_producers
            self._stranded.clear()
            self._changed.notify_all()

    def hold_receipts(self) -> None:
        """Spares the connections that have no producer, so a topic's schema can be asked for."""
        self.hold("replies", only_producers=True)

    def hold_sends(self) -> None:
        """Likewise, and holds the receipts too."""
        self.hold("requests", "replies", only_producers=True)

    def stall(self) -> None:
        self.hold("requests", "replies")

    def release(self) -> None:
        self.hold()

    def is_holding(self, direction: Direction) -> bool:
        """Whether any bytes are waiting to go that way."""
        return direction in self._waiting

    def _holds(self, direction: Direction, sink: socket.socket) -> bool:
        spared = self._only_producers and sink not in self._producing
        return direction in self._held and sink in self._sockets and not spared

    def _shut_clients(self, how: int) -> None:
        for each in self._clients():
            with suppress(OSError):
                each.shutdown(how)

    def _clients(self) -> list[socket.socket]:
        return [each for each in self._sockets if each.getsockname()[1] == self.port]

    def _tear(self, data: bytes, sink: socket.socket) -> bytes:
        """Returns what is left to pass on."""
        with self._changed:
            if self._tear_size is None or len(data) < self._tear_size:
                return data
            self._tear_size = None
            self._held.add("replies")
        sink.sendall(data[: len(data) // 2])
        return data[len(data) // 2 :]

    def _accept(self, listener: socket.socket) -> None:
        with listener, suppress(OSError):
            while True:
                client, _ = listener.accept()
                threading.Thread(target=self._serve, args=[listener, client], daemon=True).start()

    def _serve(self, listener: socket.socket, client: socket.socket) -> None:
        target = ("127.0.0.1", self.target_port)
        with client, suppress(OSError), socket.create_connection(target) as server:
            with self._changed:
                if listener is not self._listener:
                    return
                self._sockets |= {client, server}
                self.accepted += 1
            replies = threading.Thread(
                target=self._pump, args=[server, client, "replies"], daemon=True
            )
            replies.start()
            self._pump(client, server, "requests")
            replies.join()
            with self._changed:
                self._sockets -= {client, server}
                self._producing -= {client, server}

    def _pump(self, source: socket.socket, sink: socket.socket, direction: Direction) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 18):
                time.sleep(self.delay)
                if direction == "replies":
                    data = self._tear(data, sink)
                with self._changed:
                    if direction == "requests" and PRODUCER_COMMAND in data:
                        self._producing |= {source, sink}
                    self._waiting.append(direction)
                    self._changed.wait_for(lambda: not self._holds(direction, sink))
                    self._waiting.remove(direction)
                    if sink in self._resetting:
                        break
                sink.sendall(data)
        with self._changed:
            self._changed.wait_for(lambda: sink not in self._stranded & self._sockets)
            if sink in self._resetting:
                self._resetting.remove(sink)
                return
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
