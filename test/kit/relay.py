"""A relay of Pulsar's frames on loopback, for the faults that a broker will not produce on demand.

It passes everything to a real broker, and lets a test drop, delay, change or answer single frames.
"""

import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

# The types of commands, which are also the numbers of the fields that hold their bodies.
CONNECT, CONNECTED, SUBSCRIBE, PRODUCER, DELIVERY, FLOW, FAILURE = 2, 3, 4, 5, 9, 11, 14
RECEIPT, CLOSE_PRODUCER, CLOSE_CONSUMER, PARTITIONS, LOOKUP, LAST_ID = 7, 15, 16, 21, 23, 29
GET_SCHEMA, SCHEMA_RESPONSE = 34, 35

Fields = dict[int, int | bytes]


def varint(number: int) -> bytes:
    rest = number >> 7
    return bytes([number & 127 | 128]) + varint(rest) if rest else bytes([number])


def pack(fields: Fields) -> bytes:
    return b"".join(
        varint(number << 3) + varint(value)
        if isinstance(value, int)
        else varint(number << 3 | 2) + varint(len(value)) + value
        for number, value in fields.items()
    )


def unpack(data: bytes) -> Fields:
    """Reads a Protobuf message whose fields are integers or bytes."""
    stream = iter(data)

    def number(first: int) -> int:
        return first if first < 128 else first & 127 | number(next(stream)) << 7

    fields: Fields = {}
    for first in stream:
        tag, value = number(first), number(next(stream))
        fields[tag >> 3] = bytes(next(stream) for _ in range(value)) if tag & 7 else value
    return fields


def frame(kind: int, body: Fields) -> bytes:
    command = pack({1: kind, kind: pack(body)})
    return struct.pack(">II", len(command) + 4, len(command)) + command


def kind_of(data: bytes) -> int:
    return data[9]


def body_of(data: bytes) -> Fields:
    (size,) = struct.unpack_from(">I", data, 4)
    body = unpack(data[8 : 8 + size])[kind_of(data)]
    assert isinstance(body, bytes)
    return unpack(body)


# Is given each frame, and functions that send a frame onward and back.
Send = Callable[[bytes], None]
Rule = Callable[[bytes, Send, Send], None]


@contextmanager
def relay(target_port: int, rule: Rule) -> Iterator[str]:
    """Gives its URL. The rule sees the frames of both directions."""
    sockets: list[socket.socket] = []

    def pump(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError), source.makefile("rb") as stream:
            while len(head := stream.read(4)) == 4:
                rule(head + stream.read(int.from_bytes(head)), sink.sendall, source.sendall)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def accept() -> None:
        with suppress(OSError):
            while True:
                pair = listener.accept()[0], socket.create_connection(("127.0.0.1", target_port))
                sockets.extend(pair)
                for ends in pair, pair[::-1]:
                    threading.Thread(target=pump, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield f"pulsar://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            for each in listener, *sockets:
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)
                each.close()
