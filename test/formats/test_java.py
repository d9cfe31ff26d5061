"""Bodies cross both ways with the codecs of the Java client."""

import json
import subprocess

import pytest

from kit.java import command
from kit.probe import Schema

ORDER = {
    "orderId": "9007199254740993",
    "total": "-12.340",
    "placedAt": "2024-01-02 03:04:05.123456+00",
    "bornAt": "1969-12-31 23:59:58.25+00",
    "day": "2024-01-02",
    "clock": "03:04:00",
    "local": "2024-01-02 03:04:05.123",
    "uuid": "00000000-0000-0001-0000-000000000002",
    "state": "SHUT",
    "place": '{"city": "Tromsø"}',
    "bytes": "\\x00ff",
    "ratio": "NaN",
    "days": "{1969-12-31}",
    "counts": '{"a": 1}',
    "missing": None,
}
SAMPLES = {
    "avro": ORDER,
    "json": ORDER,
    "legacy": {"at": "1969-12-31 23:59:58.5+00"},
    "key_value": {"key": "7", "city": "Tromsø"},
    "string": {"value": "é"},
    "bool": {"value": "true"},
    "int8": {"value": "-2"},
    "int16": {"value": "-300"},
    "int32": {"value": "-70000"},
    "int64": {"value": "-9223372036854775808"},
    "float": {"value": "0.1"},
    "double": {"value": "0.1"},
    "date": {"value": "1969-12-31 23:59:58.5+00"},
    "time": {"value": "1970-01-01 00:00:01.5+00"},
    "timestamp": {"value": "1970-01-01 00:00:01.5+00"},
    "instant": {"value": ORDER["bornAt"]},
    "local_date": {"value": ORDER["day"]},
    "local_time": {"value": ORDER["clock"]},
    "local_date_time": {"value": ORDER["local"]},
}


@pytest.fixture(scope="module")
def java(shared_broker):
    with subprocess.Popen(
        command(shared_broker, "Codecs"), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as jvm:

        def ask(*words):
            print(
                *(w.hex() if isinstance(w, bytes) else w for w in words), file=jvm.stdin, flush=True
            )
            return jvm.stdout.readline().rstrip("\n")

        yield ask


def sample(java, name):
    kind, *words = java("write", name).split(" ")
    definition, body, *rest = map(bytes.fromhex, words)
    properties = {k.decode(): v.decode() for k, v in zip(rest[::2], rest[1::2], strict=True)}
    return Schema(int(kind), definition, properties), body


@pytest.mark.parametrize("name", SAMPLES)
def test_both_ways(probe, java, name):
    schema, body = sample(java, name)
    table = probe.imported(schema)
    row = table.decode(schema, body)
    texts = ", ".join(f'"{column}"::text' for column in SAMPLES[name])
    found = probe.db.sql(f"SELECT {texts} FROM (SELECT (%s::{table.name}).*) r", row)
    assert dict(zip(SAMPLES[name], found[0], strict=True)) == SAMPLES[name]
    assert java("same", name, table.encode(schema, row)) == "true"


def test_json_needs_no_schema(probe, java):
    schema, body = sample(java, "json")
    table = probe.imported(schema)
    assert table.decode(None, body) == table.decode(schema, body)


def test_generated_schemas_evolve(probe, java):
    probe.db.sql("CREATE TYPE pg_temp.pair AS (n int)")
    columns = "id int8, total numeric, doc jsonb, record pg_temp.pair[], at timestamptz, u uuid"
    table = probe.table(columns)
    first = table.generate()
    body = table.encode(first, '(1,2.50,[],"{(3)}",1970-01-01 00:00:01Z,)')
    expected = {"id": 1, "total": "2.50", "doc": "[]", "record": [{"n": 3}], "at": 10**6, "u": None}
    assert json.loads(java("read", first.definition, body)) == expected

    probe.db.sql("CREATE TYPE pg_temp.wider AS (n int, more text)")
    wider = probe.table("price numeric(5,2), " + columns.replace("pair", "wider"))
    for second in wider.generate(), wider.generate(first):
        assert java("compatible", first.definition, second.definition) == "true"
    theirs, _ = sample(java, "avro")
    grown = probe.table("order_id int8, note text, zip int", zip={"field": "/place/zip"})
    assert java("compatible", theirs.definition, grown.generate(theirs).definition) == "true"
