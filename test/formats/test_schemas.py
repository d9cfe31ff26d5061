"""Pulsar's other kinds of schema, and the columns that each kind calls for."""

import pytest

from kit.probe import (
    JSON,
    KEY_VALUE,
    PROTOBUF,
    STRING,
    Schema,
    array,
    avro,
    fails,
    halves,
    logical,
    record,
)

INT8, INT32 = 6, 8
KEY = avro(id="int", region="string")
VALUE = avro(id="int", total="long")


def key_value(key, key_type, value, value_type, encoding="INLINE"):
    properties = {"key.schema.type": key_type, "value.schema.type": value_type}
    return Schema(KEY_VALUE, halves(key, value), properties | {"kv.encoding.type": encoding})


def test_a_primitive_goes_to_the_only_column(probe):
    assert probe.table("n numeric").decode(Schema(INT8), b"\xff") == "(-1)"
    assert probe.table("n int").decode(Schema(INT32), None) == "()"
    assert probe.table("n int").encode(Schema(INT32), "()") is None
    with fails("22P03", "must have 4 bytes"):
        probe.table("n int").decode(Schema(INT32), b"\0")
    with fails("22003", "INT8"):
        probe.table("n int").encode(Schema(INT8), "(128)")
    with fails("42804", "single value"):
        probe.table("a int, b int", b={"unused": True}).decode(Schema(INT32), bytes(4))


def test_strings(probe):
    latin = Schema(STRING, properties={"__charset": "ISO-8859-1"})
    assert probe.table("s text").decode(latin, b"\xe9") == "(é)"
    assert probe.table("s text").encode(latin, "(é)") == b"\xe9"
    assert probe.table("s text").decode(Schema(STRING), b"") == '("")'
    assert probe.jsonb(Schema(STRING), b"12") == "12"
    assert probe.table("a int, b int").decode(Schema(STRING), b'{"b": 1}') == "(,1)"
    with fails("22021"):
        probe.jsonb(Schema(STRING), b"\xff")


@pytest.mark.parametrize(
    "schema",
    [Schema(PROTOBUF), Schema(20), Schema(99), Schema(STRING, properties={"__charset": "UTF-16"}),
     key_value(b"", "STRING", b"{}", "PROTOBUF_NATIVE"), key_value(b"", "KEY_VALUE", b"", "INT8")],
)  # fmt: skip
def test_what_can_only_be_bytes(probe, schema):
    table = probe.table("a int")
    for use in (
        lambda: table.decode(schema, b""),
        lambda: table.encode(schema, "(1)"),
        lambda: probe.jsonb(schema, b""),
        lambda: probe.columns(schema),
    ):
        with fails("0A000", "only as bytes"):
            use()


@pytest.mark.parametrize("schema", [Schema(0), Schema(JSON), Schema(JSON, b'{"type": "object"}')])
def test_what_is_plain_json(probe, schema):
    assert probe.table("a int").decode(schema, b'{"a": 1}') == "(1)"
    assert probe.table("a int").encode(schema, "(1)") == b'{"a":1}'
    assert probe.jsonb(schema, b"not JSON") is None
    assert probe.columns(schema) == []


@pytest.mark.parametrize("encoding", ["INLINE", "SEPARATED"])
def test_key_value(probe, encoding):
    schema = key_value(KEY.definition, "AVRO", VALUE.definition, "AVRO", encoding)
    key, value = KEY.write({"id": 1, "region": "eu"}), VALUE.write({"id": 2, "total": 3})

    def message(key, value):
        return {"body": halves(key, value)} if encoding == "INLINE" else {"body": value, "key": key}

    table = probe.imported(schema)
    assert probe.columns(schema) == [
        ("id", "integer"),
        ("total", "bigint"),
        ("key_id", "integer", "/key/id"),
        ("region", "text"),
    ]
    assert table.decode(schema, **message(key, value)) == "(2,3,1,eu)"
    assert table.decode(schema, **message(key, None)) == "(,,1,eu)"
    assert table.decode(schema, **message(None, value)) == "(2,3,,)"
    expected = {"key": None, "value": {"id": 2, "total": 3}}
    assert probe.jsonb(schema, **message(None, value)) == expected
    whole = probe.table("value jsonb, total int")
    assert whole.decode(schema, **message(key, value)) == '("{""id"": 2, ""total"": 3}",3)'

    written = {"body": table.encode(schema, "(2,3,1,eu)")}
    if encoding == "SEPARATED":
        written["key"] = table.encode(schema, "(2,3,1,eu)", key=True)
    assert written == message(key, value)


def test_a_field_of_both_halves_is_written_to_both(probe):
    schema = key_value(KEY.definition, "AVRO", VALUE.definition, "JSON")
    body = probe.table("id int, region text, total int").encode(schema, "(1,eu,3)")
    assert body == halves(KEY.write({"id": 1, "region": "eu"}), b'{"id":1,"total":3}')


def test_key_value_without_schemas(probe):
    schema = Schema(KEY_VALUE, halves(None, b""))
    body = halves(b"\xff", b'{"a": 1}')
    assert probe.table("key bytea, a int").decode(schema, body) == '("\\\\xff",1)'
    assert probe.jsonb(schema, body) == {"key": "/w==", "value": {"a": 1}}
    for bad in body[:-1], body + b"\0", b"", b"\xff\xff\xff\xfe":
        with fails("22P03", "KeyValue"):
            probe.jsonb(schema, bad)


def test_columns(probe):
    schema = avro(
        orderId=["null", "long"],
        _key="string",
        xmin="float",
        price=logical("bytes", "decimal", precision=9, scale=2),
        days=array(["null", logical("int", "date")]),
        grid=array(array("int")),
        inner=record("I"),
        either=["int", "string"],
        **{"n" * 70: "boolean", "n" * 71: "bytes"},
    )
    assert probe.columns(schema) == [
        ("orderId", "bigint"),
        ("key", "text", "_key"),
        ("xmin_2", "real", "xmin"),
        ("price", "numeric(9,2)"),
        ("days", "date[]"),
        ("grid", "jsonb"),
        ("inner", "jsonb"),
        ("either", "jsonb"),
        ("n" * 63, "boolean", "n" * 70),
        ("n" * 56 + "_2", "bytea", "n" * 71),
    ]
    assert probe.columns(Schema(INT8)) == [("value", "smallint")]
