"""Well-formed frames and entries for the fuzzer to start from. The numbers are pulsar.proto's."""

import zlib


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def packed(*fields):
    """Each field is its number, and an integer or bytes."""
    return b"".join(
        varint(number << 3) + varint(value)
        if isinstance(value, int)
        else varint(number << 3 | 2) + varint(len(value)) + value
        for number, value in fields
    )


def sized(data):
    return len(data).to_bytes(4) + data


def entry(payload, *fields):
    return sized(packed((1, b"p"), (2, 7), (3, 1767225600000), *fields)) + payload


PROPERTY = packed((1, b"name"), (2, b"value"))
ENCRYPTED = (13, packed((1, b"app"), (2, bytes(8)))), (15, bytes(12))
ITEMS = sized(packed((1, PROPERTY), (2, b"k"), (3, 2), (5, 1), (7, b"o"), (8, 9))) + b"hi"
ITEMS += sized(packed((3, 0), (9, 1)))
SIZE = len(ITEMS)

# By codec. All but zlib's are one run of literals.
COMPRESSED = [
    ITEMS,
    bytes([0xF0, SIZE - 15]) + ITEMS,
    zlib.compress(ITEMS),
    b"\x28\xb5\x2f\xfd\x20" + bytes([SIZE]) + (SIZE << 3 | 1).to_bytes(3, "little") + ITEMS,
    bytes([SIZE, (SIZE - 1) << 2]) + ITEMS,
]


def batches():
    return [
        entry(b"hello", (4, PROPERTY), (6, b"k"), (18, b"o"), (19, 5), (16, bytes(8))),
        entry(bytes(20), *ENCRYPTED),
        *(entry(data, (8, codec), (9, SIZE), (11, 2)) for codec, data in enumerate(COMPRESSED)),
    ]


def chunks():
    def message(uuid, *fields):
        return [
            sized(entry(b"ab", (26, uuid), (27, 3), (28, 6), (29, n), *fields)) for n in range(3)
        ]

    one, other = message(b"1"), message(b"2", (1, b"q"))
    orders = one, message(b"3", *ENCRYPTED), [one[0], *other, *one[1:]], one[:2] + one, one[1:]
    return [b"".join(order) for order in orders]


def frames():
    def frame(kind, *fields, rest=b""):
        return sized(sized(packed((1, kind), (kind, packed(*fields)))) + rest)

    position = packed((1, 3), (2, 4))
    prefix = b"\x0e\x02" + sized(packed((1, 5))) + b"\x0e\x01" + bytes(4)
    return [
        frame(3, (3, 5242880)) + frame(18) + frame(36),
        frame(7, (1, 1), (2, 2), (3, position)),
        frame(14, (1, 1), (2, 3), (3, b"no")),
        frame(24, (1, b"pulsar://a:1,[::1]"), (3, 1), (4, 1)),
        frame(30, (1, position), (2, 1), (3, position)),
        frame(33, (1, 1), (2, b"a"), (2, b"b")),
        *(frame(9, (1, 1), (2, position), (4, 2), rest=prefix + each) for each in batches()),
        b'{"a": [{"b": null}], "reason": "\\u00e9\\n"}',
        b"h.eyJleHAiOjF9.s",
    ]
