"""Typed messages between foreign tables and the official clients, and schemas under faults."""

import json
import os
import signal
import subprocess
from contextlib import closing, contextmanager, suppress
from datetime import UTC, date, datetime
from decimal import Decimal

import psycopg
import pulsar
import pytest
from pulsar.schema import AvroSchema

from kit import java
from kit.broker import rest_name
from kit.database import Database
from kit.outside import TIMEOUT_MS
from kit.polling import poll
from kit.protobuf import proto3

ID = {"name": "id", "type": "long"}
NOTE = {"name": "note", "type": "string", "default": "none"}


def record(*fields):
    return {"type": "record", "name": "Order", "fields": list(fields)}


def avro(definition):
    return AvroSchema(None, schema_definition=definition)


def send(outside, topic, definition, *values):
    outside.produce(topic, ({"content": value} for value in values), schema=avro(definition))


def receive(outside, topic, definition):
    client = outside.client()
    try:
        reader = client.create_reader(topic, pulsar.MessageId.earliest, schema=avro(definition))
        values = []
        while reader.has_message_available():
            values.append(reader.read_next(TIMEOUT_MS).value())
        return values
    finally:
        client.close()


def latest(db, topic):
    return db.value(
        "SELECT definition FROM pulsar.schemas(%s) ORDER BY version DESC LIMIT 1", topic
    )


@contextmanager
def frozen_worker(db):
    pid = db.worker()
    db.cluster.freeze(pid)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_java_both_ways(broker, broker_db, topic):
    db = broker_db
    names = ["avro", "json", "inline", "separated", "string", "double", "instant"]
    for name in names:
        db.create_topic(topic + name)
    before_1970 = datetime(1969, 12, 31, 23, 59, 58, 250001, UTC)
    order = '"orderId", total, "placedAt", tags, note'
    first = (1, Decimal("-12.340"), before_1970, ["é"], None)
    second = (2, *first[1:4], "new")
    third = "3, 0.50, '2024-01-02 08:34:05.123456+05:30', '{a,b}', 'ours'"

    command = java.command(broker, "Records", topic)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert b"ready\n" in process.stdout
            listed = ", ".join(f'"{topic}{name}"' for name in names)
            db.sql(
                f'IMPORT FOREIGN SCHEMA "public/default" LIMIT TO ({listed})'
                " FROM SERVER pulsar INTO public; SET TimeZone = 'Asia/Kolkata'"
            )
            for name in names:
                db.sql(f'ALTER FOREIGN TABLE "{topic}{name}" RENAME TO t_{name}')

            for name in "avro", "json":
                assert db.sql(f"SELECT {order} FROM t_{name}") == [first, second]
                db.sql(f"INSERT INTO t_{name} ({order}) VALUES ({third})")
            db.sql("ALTER FOREIGN TABLE t_avro ADD extra int")
            db.sql(f"INSERT INTO t_avro ({order}, extra) VALUES ({third}, 1)")
            for name in "inline", "separated":
                assert db.sql(f"SELECT key, {order} FROM t_{name}") == [(7, *second)]
                value = db.value("SELECT value FROM pulsar.read(%s)", topic + name)
                assert (value["key"], value["value"]["note"]) == (7, "new")
                db.sql(f"INSERT INTO t_{name} (key, {order}) VALUES (8, {third})")
                for arguments in "value", "value->'value', key => 9":
                    db.sql(
                        f"SELECT pulsar.publish(%s, {arguments}) FROM pulsar.read(%s) LIMIT 1",
                        *[topic + name] * 2,
                    )
                db.sql(f"CREATE TABLE rows_{name} AS SELECT key, {order} FROM t_{name} LIMIT 0")
                db.sql(f"SELECT pulsar.publish_table('rows_{name}', %s)", topic + name)
                db.sql(f"INSERT INTO rows_{name} VALUES (10, {third})")
            for name, value in ("string", "né"), ("double", -1.5), ("instant", before_1970):
                assert db.column(f"SELECT value FROM t_{name}") == [value]
                db.sql(f"INSERT INTO t_{name} VALUES (%s)", value)
                db.sql(f"SELECT pulsar.publish(%s, value) FROM t_{name} LIMIT 1", topic + name)
            db.flush()
            output = process.communicate(b"\n", timeout=120)[0].decode()
        finally:
            process.kill()

    theirs = "-12.340 1969-12-31T23:59:58.250001Z [é]"
    ours = "3 0.50 2024-01-02T03:04:05.123456Z [a, b] ours"
    orders = [f"1 {theirs} null", f"2 {theirs} new", ours]
    pairs = [f"7={orders[1]}", f"8={ours}", f"7={orders[1]}", f"9={orders[1]}", f"10={ours}"]
    expected = {
        "avro": [*orders, ours],
        "json": orders,
        "inline": pairs,
        "separated": pairs,
        "string": ["né"] * 3,
        "double": ["-1.5"] * 3,
        "instant": ["1969-12-31T23:59:58.250001Z"] * 3,
    }
    assert [line for line in output.splitlines() if line.startswith("> ")] == [
        f"> {name} {text}" for name in names for text in expected[name]
    ]


def test_python_both_ways(broker_db, outside, topic):
    """Null, absent, empty and tombstone, in one scan over two versions."""
    db = broker_db
    db.create_topic(topic)
    nullable = {"name": "name", "type": ["null", "string"], "default": None}
    send(outside, topic, record(ID, nullable), {"id": 1, "name": None})
    send(outside, topic, record(ID, nullable, NOTE), {"id": 2, "name": "", "note": ""})
    columns = "id int, name text, note text, _schema_version bigint"
    db.foreign_table("t", columns, topic=topic)
    db.sql("INSERT INTO t VALUES (3, 'é', 'ours')")
    db.flush()
    assert receive(outside, topic, record(ID, nullable, NOTE)) == [
        {"id": 1, "name": None, "note": "none"},
        {"id": 2, "name": "", "note": ""},
        {"id": 3, "name": "é", "note": "ours"},
    ]

    db.sql("SELECT pulsar.publish(%s, NULL::bytea)", topic)
    rows = [(1, None, "none", 0), (2, "", "", 1), (3, "é", "ours", 1), (None,) * 4]
    assert db.sql("TABLE t") == rows
    db.foreign_table("backlog", columns, topic=topic, subscription="s")
    assert [db.sql("SELECT * FROM pulsar.consume(NULL::backlog, 1)")[0] for _ in rows] == rows


def test_times_under_a_schema_of_ours(broker_db, outside, topic):
    """Units, dates before 1970 and a connection not in UTC; and a broker that demands a schema."""
    db = broker_db
    db.create_topic(topic)
    outside.broker.rest("POST", f"{rest_name(topic)}/schemaValidationEnforced", True)
    columns = "us timestamptz, ms timestamptz OPTIONS (unit 'ms'), day date, ratio float8"
    db.foreign_table("t", columns, topic=topic, format="avro")
    db.sql("SET TimeZone = 'America/St_Johns'; SET DateStyle = 'SQL, DMY'")
    moment = "'1960-02-29 12:00:00.123456+00'"
    db.sql(f"INSERT INTO t VALUES ({moment}, {moment}, '1901-12-13', '-Infinity')")
    for values in "'infinity'", "NULL, NULL, '-infinity'":
        with pytest.raises(psycopg.DataError):
            db.sql(f"INSERT INTO t VALUES ({values})")
    db.sql("ALTER FOREIGN TABLE t ADD later int; INSERT INTO t (later) VALUES (1)")

    us = datetime(1960, 2, 29, 12, 0, 0, 123456, UTC)
    old = (us, us.replace(microsecond=123000), date(1901, 12, 13), float("-inf"), None)
    rows = [old, (None, None, None, None, 1)]
    assert [tuple(each.values()) for each in receive(outside, topic, latest(db, topic))] == rows
    db.sql("SET DateStyle = ISO")
    assert db.sql("TABLE t") == rows


def test_a_streamed_table_in_avro(broker_db, outside, topic):
    db = broker_db
    db.create_topic(topic)
    db.sql("CREATE TABLE t (id bigint PRIMARY KEY, note text, secret text)")
    db.sql("INSERT INTO t VALUES (1, 'old', 'x')")
    db.sql(
        "SELECT pulsar.publish_table('t', %s, 'avro', columns => '{id,note}', backfill => true)",
        topic,
    )
    db.flush()
    db.sql("INSERT INTO t VALUES (2, NULL, 'x'); UPDATE t SET note = 'new' WHERE id = 1")
    db.flush()
    rows = [{"id": 1, "note": "old"}, {"id": 2, "note": None}, {"id": 1, "note": "new"}]
    assert receive(outside, topic, latest(db, topic)) == rows


def test_a_mirror_in_avro(engine_db, topic):
    db = engine_db
    db.create_topic(topic)
    db.sql("CREATE TABLE t (id bigint PRIMARY KEY, total numeric(9, 2))")
    db.sql("CREATE TABLE copy (LIKE t INCLUDING ALL); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)")
    db.sql("SELECT pulsar.publish_table('t', %s, 'avro', backfill => true)", topic)
    db.flush()
    db.foreign_table("changes", "id bigint, total numeric(9, 2)", topic=topic, subscription="s")
    db.sql("SELECT pulsar.create_pipe('p', 'changes', 'copy', mode => 'mirror')")
    db.sql("DELETE FROM t WHERE id = 1; UPDATE t SET id = 4, total = 0.25 WHERE id = 2")
    poll(lambda: db.sql("TABLE copy ORDER BY id") == [(3, 3), (4, Decimal("0.25"))])


def test_a_trigger_follows_a_json_schema(engine_db, topic):
    db = engine_db
    db.create_topic(topic)
    db.sql("SELECT pulsar.create_schema(%s, 'json', %s)", topic, json.dumps(record(ID, NOTE)))
    db.sql('CREATE TABLE t ("ID" int)')
    db.sql(
        "CREATE TRIGGER p AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row(%s)",
        topic,
    )
    db.sql("INSERT INTO t VALUES (7)")
    stored = db.sql("SELECT value, schema_version FROM pulsar.read(%s)", topic)
    assert stored == [({"id": 7, "note": "none"}, 0)]


def test_protobuf_without_field_numbers_is_only_bytes(broker, broker_db, outside, topic):
    db = broker_db
    db.create_topic(topic)
    schema = pulsar.schema.BytesSchema()
    kind = type(schema.schema_info().schema_type()).PROTOBUF
    pulsar.schema.Schema.__init__(schema, bytes, kind, record(ID), "PROTOBUF")
    outside.produce(topic, [{"content": b"\x08\x01"}], schema=schema)

    db.sql(
        f'IMPORT FOREIGN SCHEMA "public/default" LIMIT TO ("{topic}")'
        " FROM SERVER pulsar INTO public"
    )
    assert db.column(f'SELECT _payload FROM "{topic}"') == [b"\x08\x01"]
    db.foreign_table("t", "id int, _value jsonb", topic=topic)
    publish = f"SELECT pulsar.publish('{topic}', '{{}}')"
    for statement in (
        "SELECT id FROM t",
        "SELECT _value FROM t",
        "INSERT INTO t VALUES (1)",
        publish,
    ):
        with pytest.raises(psycopg.errors.FeatureNotSupported, match="Protobuf"):
            db.sql(statement)
    assert "Protobuf" in db.value("SELECT error FROM pulsar.read(%s)", topic)

    db.sql("SELECT pulsar.create_schema(%s, 'protobuf', %s)", topic, proto3("int64 id = 1;").set)
    assert db.sql("SELECT id, _value FROM t") == [(1, {"id": 1})]


def test_a_bad_schema_does_not_fail_an_import(broker_db, outside, topic):
    db = broker_db
    wide = record(*(ID | {"name": f"f{number}"} for number in range(1600)))
    schemas = {"bad": record(ID | {"name": "n" * 1001}), "good": record(ID), "wide": wide}
    for name, definition in schemas.items():
        send(outside, f"{topic}{name}", definition, {f["name"]: 1 for f in definition["fields"]})
    warnings = []
    with closing(db.session()) as session:
        session.connection.add_notice_handler(
            lambda notice: warnings.append(notice.message_primary)
        )
        names = ", ".join(f'"{topic}{name}"' for name in schemas)
        session.sql(
            f'IMPORT FOREIGN SCHEMA "public/default" LIMIT TO ({names})'
            " FROM SERVER pulsar INTO public"
        )
    query = "SELECT attname::text FROM pg_attribute WHERE attrelid = %s::regclass AND attnum = 1"
    assert [db.value(query, f'"{topic}{name}"') for name in schemas] == ["_payload", "id", "_value"]
    assert len(warnings) == 2
    assert 'bad" as bytes: invalid Avro schema' in warnings[0]


def test_a_bad_latest_schema_fails_only_its_own_messages(db, topic):
    """A broker accepts schemas that we cannot parse. The embedded registry has to be given one."""
    db.create_topic(topic)
    db.foreign_table("t", "id bigint, _error text", topic=topic, format="avro", on_error="null")
    db.sql("INSERT INTO t VALUES (1); ALTER FOREIGN TABLE t ADD note text")
    db.flush()
    db.sql("INSERT INTO t (id) VALUES (2)")
    db.flush()
    spoiled = "decode(replace(encode(data, 'escape'), 'string', 'strung'), 'escape')"
    db.sql(f"UPDATE pulsar._schemas SET data = {spoiled}")
    first, second = db.sql("SELECT id, _error FROM t")
    assert first == (1, None)
    assert "invalid Avro schema" in second[1]


def test_another_tool_makes_the_topic_again(broker, broker_db, outside, topic):
    """Version 0 then means another schema, both to a consumer and to the worker's producer."""
    db = broker_db
    db.create_topic(topic)
    db.foreign_table("t", "a text, b text", topic=topic, format="avro")
    db.foreign_table("backlog", "a text, b text", topic=topic, subscription="s")
    db.sql("INSERT INTO t VALUES ('a', 'b')")
    assert db.sql("SELECT * FROM pulsar.consume(NULL::backlog)") == [("a", "b")]
    fields = latest(db, topic)["fields"]
    swapped = {"type": "record", "name": "Row", "fields": fields[::-1]}

    with frozen_worker(db):
        broker.rest("DELETE", f"{rest_name(topic)}?force=true")
        broker.create_topic(topic)
        send(outside, topic, swapped, {"a": "a2", "b": "b2"})
        db.sql("INSERT INTO t VALUES ('a3', 'b3')")

    rows = []
    take = "SELECT * FROM pulsar.consume(NULL::backlog, wait => '1 s')"
    poll(lambda: rows.extend(db.sql(take)) or len(rows) >= 2)
    assert rows == [("a2", "b2"), ("a3", "b3")]


def test_insert_needs_no_broker_and_a_resend_is_identical(proxied_db, proxy, outside, topic):
    db = proxied_db
    db.create_topic(topic)
    proxy.close()
    db.foreign_table("t", "id int, _schema_version bigint", topic=topic, format="avro")
    db.sql("INSERT INTO t VALUES (0)")
    proxy.open()
    db.flush()

    proxy.hold_receipts()
    for n in range(1, 10, 3):
        db.sql(
            "INSERT INTO t VALUES (%s), (%s); SELECT pulsar.publish(%s, %s::bytea)",
            *(n, n + 1, topic, f'{{"id": {n + 2}}}'),
        )
    poll(lambda: outside.broker.received(topic) > 1)
    db.kill_worker()
    proxy.cut()
    proxy.release()
    db.flush()
    db.sql("ALTER FOREIGN TABLE t OPTIONS (DROP format)")
    assert db.sql("TABLE t") == [(n, None if n and n % 3 == 0 else 0) for n in range(10)]


def test_the_worker_learns_a_schema_that_came_later(broker_db, outside, topic):
    db = broker_db
    db.create_topic(topic)
    db.foreign_table("t", "id int", topic=topic, format="avro")
    send(outside, topic, record(ID), {"id": 1})
    db.sql("INSERT INTO t VALUES (2)")
    state = "SELECT state FROM pulsar.status WHERE kind = 'publish'"
    poll(lambda: db.value(state) == "blocked")
    assert db.value("SELECT pulsar.discard_outbox(%s)", topic) == 1

    db.sql("INSERT INTO t VALUES (3)")
    db.flush()
    assert receive(outside, topic, record(ID)) == [{"id": 1}, {"id": 3}]


def publish_ids(db, topic, *ids):
    for each in ids:
        db.sql("SELECT pulsar.publish(%s, %s::jsonb)", topic, json.dumps({"id": each}))


def test_json_follows_a_schema_that_was_never_asked_about(broker_db, outside, topic):
    db = broker_db
    db.create_topic(topic)
    send(outside, topic, record(ID), {"id": 1})
    publish_ids(db, topic, 2)
    db.flush()
    assert receive(outside, topic, record(ID)) == [{"id": 1}, {"id": 2}]
    with pytest.raises(psycopg.DataError):
        publish_ids(db, topic, "three")


@pytest.mark.parametrize("outage", [False, True])
def test_json_follows_a_schema_that_an_attached_producer_missed(
    proxied_db, proxy, outside, topic, outage
):
    db = proxied_db
    db.create_topic(topic)
    publish_ids(db, topic, 0)
    db.flush()
    if outage:
        proxy.close()
        publish_ids(db, topic, 2)
    send(outside, topic, record(ID), {"id": 1})
    if outage:
        proxy.open()
    else:
        publish_ids(db, topic, 2)
    db.flush()
    stored = db.sql("SELECT payload, schema_version FROM pulsar.read(%s)", topic)
    assert stored == [(b'{"id": 0}', None), (b"\2", 0), (b"\4", 0)]


def test_json_follows_a_schema_however_soon_after_the_last_message(broker_db, outside, topic):
    db = broker_db
    for each in (f"{topic}-{n}" for n in range(20)):
        db.create_topic(each)
        publish_ids(db, each, 0)
        db.flush()
        send(outside, each, record(ID), {"id": 1})
        publish_ids(db, each, 2)
        assert db.sql("SELECT schema_version FROM pulsar.read(%s)", each) == [(None,), (0,), (0,)]


def test_json_waits_for_a_slow_answer_about_the_schema(proxied_db, proxy, outside, topic):
    db = proxied_db
    db.create_topic(topic)
    publish_ids(db, topic, 0)
    db.flush()
    send(outside, topic, record(ID), {"id": 1})
    proxy.delay = 0.4
    publish_ids(db, topic, 2)
    db.flush()
    proxy.delay = 0
    assert db.sql("SELECT schema_version FROM pulsar.read(%s)", topic) == [(None,), (0,), (0,)]


def test_a_claim_of_json_is_resent_as_it_was(proxied_db, proxy, outside, topic):
    db = proxied_db
    db.create_topic(topic)
    publish_ids(db, topic, 0)
    db.flush()
    proxy.hold_receipts()
    publish_ids(db, topic, 1)
    poll(lambda: outside.broker.received(topic) == 2)
    send(outside, topic, record(ID), {"id": 2})
    db.kill_worker()
    proxy.cut()
    proxy.release()
    publish_ids(db, topic, 3)
    db.flush()
    stored = db.sql("SELECT value->'id', schema_version FROM pulsar.read(%s)", topic)
    assert stored == [(0, None), (1, None), (2, 0), (3, 0)]


def test_an_outdated_schema_does_not_refuse_for_ever(broker_db, outside, topic):
    db = broker_db
    db.create_topic(topic)
    db.sql("SELECT pulsar.create_schema(%s, 'avro', %s)", topic, json.dumps(record(ID)))
    send(outside, topic, record(ID, NOTE), {"id": 1, "note": "theirs"})

    def accepted():
        with suppress(psycopg.DataError):
            return db.sql("""SELECT pulsar.publish(%s, '{"id": 2, "note": "ours"}')""", topic)

    poll(accepted)
    db.flush()
    assert [each["note"] for each in receive(outside, topic, record(ID, NOTE))] == [
        "theirs",
        "ours",
    ]


def test_json_waits_for_an_open_transaction_that_adds_a_schema(db, topic):
    db.create_topic(topic)
    with closing(db.session()) as other:
        other.sql("BEGIN")
        other.sql("SELECT pulsar.create_schema(%s, 'avro', %s)", topic, json.dumps(record(ID)))
        publish_ids(db, topic, 1)
        poll(db.last_error)
        other.sql("COMMIT")
    assert db.sql("SELECT payload, schema_version FROM pulsar.read(%s)", topic) == [(b"\2", 0)]


def test_a_deleted_schema(broker, broker_db, outside, topic):
    db = broker_db
    db.create_topic(topic)
    db.sql("SELECT pulsar.create_schema(%s, 'string')", topic)
    db.foreign_table("t", "a int, b int", topic=topic)
    db.sql("INSERT INTO t VALUES (1, 2)")
    db.flush()
    broker.rest("DELETE", f"schemas/public/default/{topic}/schema?force=true")
    with pytest.raises(psycopg.errors.UndefinedObject, match="0 of the topic's schema"):
        db.sql("TABLE t")
    db.sql("ALTER FOREIGN TABLE t OPTIONS (format 'json')")
    assert db.sql("TABLE t") == [(1, 2)]


def test_a_dead_letter_outlives_its_schema(engine_db, topic):
    """It is replayed, dies again and is replayed again, after version 0 has changed its meaning."""
    db = engine_db
    replay = "SELECT pulsar.replay_dead_letter(id) FROM pulsar.dead_letters"
    bury = (
        "SELECT pulsar.nack(receipt, dead_letter => true) FROM pulsar.receive(%s, 's', 1, '30 s')"
    )

    def create(*names):
        db.create_topic(topic)
        fields = [{"name": name, "type": "string"} for name in names]
        db.sql("SELECT pulsar.create_schema(%s, 'avro', %s)", topic, json.dumps(record(*fields)))

    create("a", "b")
    db.foreign_table("t", "a text, b text", topic=topic, subscription="s", format="avro")
    db.foreign_table("source", "a text, b text", topic=topic, format="avro")
    db.sql("INSERT INTO source VALUES ('a', 'b')")
    db.sql(bury, topic)
    poll(lambda: db.sql("TABLE pulsar.dead_letters"))
    db.sql("SELECT pulsar.drop_topic(%s, force => true)", topic)
    create("b", "a")

    db.sql(replay)
    assert db.sql("TABLE t") == [("a", "b")]
    db.sql(bury, topic)
    poll(lambda: db.sql(replay))
    assert db.sql("SELECT * FROM pulsar.consume(NULL::t, 1, '30 s')") == [("a", "b")]


def test_a_refusal_while_claims_with_schemas_are_recovered(proxied_db, proxy, topic):
    """A message in chunks that was interrupted long ago has to be taken back."""
    db = proxied_db
    db.create_topic(topic)
    db.set_policies(topic, chunking=True, deduplication=False, compression="none")
    db.foreign_table("t", "n int", topic=topic, format="avro")
    db.sql("INSERT INTO t VALUES (1)")
    db.flush()

    proxy.hold_receipts()
    claims = "SELECT count(*) FROM pulsar._claims"
    db.sql("SELECT pulsar.publish(%s, repeat('x', 6000000)::bytea)", topic)
    poll(lambda: db.value(claims) == 1)
    db.sql("INSERT INTO t VALUES (2)")
    poll(lambda: db.value(claims) == 2)
    db.sql("UPDATE pulsar._outbox SET enqueued_at = enqueued_at - interval '1 hour'")
    db.kill_worker()
    proxy.cut()
    proxy.release()
    db.flush()
    assert db.value(claims) == 0
    assert ({"n": 2},) in db.sql("SELECT value FROM pulsar.read(%s)", topic)


def test_schemas_survive_a_dump(cluster, db, topic):
    """The embedded registry and an unsent row with a large schema, into another encoding."""
    db.create_topic(topic)
    wide = ", ".join(f"c{n}_{n * 7919**9:x} int" for n in range(150))
    db.foreign_table("t", f"name text, {wide}", topic=topic, format="avro")
    db.sql("INSERT INTO t VALUES ('é')")
    db.flush()
    db.sql("SELECT pulsar.pause(%s)", topic)
    db.sql("ALTER FOREIGN TABLE t ADD later int; INSERT INTO t (name, later) VALUES ('ü', 1)")

    copy = Database.create(cluster, extension=False, encoding="LATIN1")
    try:
        db.restore_into(copy)
        copy.sql("SELECT pulsar.resume(%s)", topic)
        assert copy.sql("SELECT name, later FROM t") == [("é", None), ("ü", 1)]
        assert copy.column("SELECT version FROM pulsar.schemas(%s)", topic) == [0, 1]
    finally:
        copy.drop()
