"""Seeded random values of every type, through our codecs and through fastavro."""

import datetime as dt
import decimal
import json
import random
import struct
import uuid

import pytest
from psycopg.types.json import Jsonb

from kit.probe import JSON, Schema, avro, logical

ROWS = 300
EPOCH = dt.datetime(1970, 1, 1)


def integer(rng, bits):
    return rng.randrange(-(2 ** (bits - 1)), 2 ** (bits - 1)) >> rng.choice(
        [0, rng.randrange(bits)]
    )


def real(rng, code):
    value = struct.unpack(code, rng.randbytes(struct.calcsize(code)))[0]
    return value if value == value else float("inf")


def number(rng, digits, scale):
    """Often next to a power of two, where the count of bytes changes."""
    near = 2 ** rng.randrange(digits * 3) + rng.randint(-1, 1)
    unscaled = rng.choice([near, rng.randrange(10 ** rng.randint(0, digits))]) * rng.choice([1, -1])
    return decimal.Decimal(f"{unscaled}e-{scale}")


def string(rng):
    return "".join(
        rng.choices(
            ["a", "plain text", '"', "\\", "\n", "\x01", "é", "€", "😀"], k=rng.randrange(9)
        )
    )


def moment(rng, step=1, years=(-1900, 7000)):
    micros = rng.randrange(*(year * 365 * 86_400_000_000 for year in years))
    return EPOCH + dt.timedelta(microseconds=micros // step * step)


# fastavro gives back the same Python value for these.
NATIVE = {
    "bool": lambda rng: rng.random() < 0.5,
    "int2": lambda rng: integer(rng, 16),
    "int4": lambda rng: integer(rng, 32),
    "int8": lambda rng: integer(rng, 64),
    "float4": lambda rng: real(rng, "f"),
    "float8": lambda rng: real(rng, "d"),
    "numeric(12,2)": lambda rng: number(rng, 12, 2),
    "numeric(200,0)": lambda rng: number(rng, 200, 0),
    "numeric(200,100)": lambda rng: number(rng, 200, 100),
    "text": string,
    "varchar(90)": string,
    "bytea": lambda rng: rng.randbytes(rng.randrange(200)),
    "uuid": lambda rng: uuid.UUID(int=rng.getrandbits(128)),
    "date": lambda rng: moment(rng).date(),
    "time": lambda rng: moment(rng).time(),
    "timestamp": moment,
    "timestamptz": lambda rng: moment(rng).replace(tzinfo=dt.UTC),
    "pg_temp.mood": lambda rng: rng.choice(["fine", "not so"]),
    "pg_temp.small": lambda rng: rng.randrange(10),
    "int8[]": lambda rng: [rng.choice([None, integer(rng, 64)]) for _ in range(rng.randrange(4))],
}
OTHERS = {
    "numeric": lambda rng: number(rng, 90, rng.randrange(90)),
    "numeric(5,-2)": lambda rng: number(rng, 7, 0),
    "char(3)": lambda rng: rng.choice(["", "é", "abc"]),
    "timetz": lambda rng: f"{moment(rng).time()}+05:45",
    "interval": lambda rng: f"{integer(rng, 16)} mon {integer(rng, 16)} day {integer(rng, 40)} us",
    "jsonb": lambda rng: Jsonb({string(rng): [integer(rng, 64), None]}),
    "json": lambda rng: json.dumps([string(rng)], separators=(",", ":")),
    "inet": lambda rng: f"10.0.0.{rng.randrange(256)}",
    "tstzrange": lambda rng: f"[{moment(rng)},)",
    "pg_temp.pair[]": lambda rng: f'{{"({moment(rng)},{{x}})",NULL,"(,)"}}',
    "timestamptz(0)": lambda rng: f"{rng.randint(1, 4700):04}-01-02 03:04:05 BC",
    "timestamptz(6)": lambda rng: f"{rng.randint(9999, 290000)}-01-02 03:04:05.678901",
}


def fill(probe, makers, **options):
    probe.db.sql("""
        CREATE TYPE pg_temp.mood AS ENUM ('fine', 'not so');
        CREATE DOMAIN pg_temp.small AS int CHECK (VALUE < 10);
        CREATE TYPE pg_temp.pair AS (at timestamp, tags text[])""")
    rng = random.Random(7)
    columns = ", ".join(f"c{i} {kind}" for i, kind in enumerate(makers))
    table = probe.table(f"n int, {columns}", **options)
    rows = [
        {"n": n}
        | {
            f"c{i}": None if rng.random() < 0.1 else make(rng)
            for i, make in enumerate(makers.values())
        }
        for n in range(ROWS)
    ]
    marks = ", ".join([f"({', '.join(['%s'] * len(rows[0]))})"] * ROWS)
    probe.db.sql(
        f"INSERT INTO {table.name} VALUES {marks}", *(v for row in rows for v in row.values())
    )
    probe.db.sql("SET TimeZone = 'Asia/Kathmandu'; SET DateStyle = 'SQL, DMY'")
    return table, rows


def changed(probe, table, schema):
    """The rows that do not come back as they were."""
    back = table.decoding(schema, None, f"{table.encoding(schema, 't')}, NULL")
    pairs = f"SELECT t::text AS sent, {back}::text AS back FROM {table.name} t"
    return probe.db.sql(f"SELECT * FROM ({pairs}) p WHERE sent IS DISTINCT FROM back LIMIT 3")


def test_fastavro_agrees_both_ways(probe):
    table, rows = fill(probe, NATIVE)
    schema = table.generate()
    ours = probe.db.column(f"SELECT {table.encoding(schema, 't')} FROM {table.name} t ORDER BY n")
    for body, row in zip(ours, rows, strict=True):
        assert schema.read(body) == row

    query = f"SELECT {table.decoding(schema, None, 'b, NULL')}::text FROM unnest(%s) b"
    theirs = probe.db.column(query, [schema.write(row) for row in rows])
    assert theirs == probe.db.column(f"SELECT t::text FROM {table.name} t ORDER BY n")


@pytest.mark.parametrize("form", ["avro", "json", "schemaless"])
def test_every_type(probe, form):
    table, _ = fill(probe, NATIVE | OTHERS)
    schema = table.generate()
    schemas = {"avro": schema, "json": Schema(JSON, schema.definition), "schemaless": None}
    assert changed(probe, table, schemas[form]) == []


@pytest.mark.parametrize(("unit", "step"), [("s", 10**6), ("ms", 1000), ("us", 1), ("ns", 1)])
def test_units(probe, unit, step):
    def near(rng):
        return moment(rng, step, (-290, 290))

    makers = {
        "timestamptz": near,
        "timestamp[]": lambda rng: [near(rng)],
        "date": lambda rng: near(rng).date(),
        "time": lambda rng: near(rng).time(),
        "interval": lambda rng: f"{integer(rng, 30) * step} us",
    }
    table, _ = fill(probe, makers, **{f"c{i}": {"unit": unit} for i in range(len(makers))})
    assert changed(probe, table, table.generate()) == []
    assert changed(probe, table, None) == []


def test_jsonb_writes_what_it_reads(probe):
    """So a nested value of any type survives in the jsonb column that importing gives it."""
    table, _ = fill(probe, NATIVE)
    inner = table.generate()
    outer = avro(a=json.loads(inner.definition))
    whole = probe.table("a jsonb")
    back = whole.encoding(outer, whole.decoding(outer, None, "b, NULL"))
    bodies = f"SELECT {table.encoding(inner, 't')} AS b FROM {table.name} t"
    assert probe.db.sql(f"SELECT b FROM ({bodies}) s WHERE b <> {back}") == []


def test_the_widest_numeric(probe):
    schema = avro(a=logical("bytes", "decimal", precision=147455, scale=16383))
    table = probe.table("a numeric")
    row = f"(-{'9' * 131072}.{'9' * 16383})"
    assert table.decode(schema, table.encode(schema, row)) == row
