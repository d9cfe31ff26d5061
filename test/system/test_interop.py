"""The official clients read what we publish, and we read what they publish."""

import base64
import json
import subprocess
from datetime import UTC, datetime, timedelta

import pulsar
import pytest

from kit import java

MOMENT = datetime(2024, 2, 29, 12, 0, 0, 123000, UTC)
MOMENT_MS = 1_709_208_000_123


def test_client_reads_payloads_as_given(broker_db, outside, topic):
    payloads = {
        r"'\x00ff80'::bytea": b"\x00\xff\x80",
        "'héllo 😀'::text": "héllo 😀".encode(),
        """'{"b" :1,  "a": 2}'::json""": b'{"b" :1,  "a": 2}',
        "''::text": b"",
    }
    broker_db.create_topic(topic)
    for expression in payloads:
        broker_db.sql(f"SELECT pulsar.publish('{topic}', {expression})")
    broker_db.sql("SELECT pulsar.publish(%s, r) FROM (SELECT 1 AS id, true AS paid) r", topic)
    broker_db.flush()

    *verbatim, row = (message.data() for message in outside.read(topic))
    assert verbatim == list(payloads.values())
    assert json.loads(row) == {"id": 1, "paid": True}


@pytest.mark.parametrize("count", [1, 3000], ids=["alone", "batched"])
def test_client_reads_metadata(broker_db, outside, topic, count):
    broker_db.create_topic(topic)
    broker_db.sql(
        """SELECT pulsar.publish(%s, n::text, key => 'k' || n, ordering_key => 'o' || n,
                                 properties => jsonb_build_object('n', n, 'é', '😀'),
                                 event_time => %s + n * interval '1 ms')
           FROM generate_series(1, %s) n""",
        topic,
        MOMENT,
        count,
    )
    broker_db.flush()

    assert [
        (m.data(), m.partition_key(), m.ordering_key(), m.properties(), m.event_timestamp())
        for m in outside.read(topic)
    ] == [
        (b"%d" % n, f"k{n}", f"o{n}", {"n": str(n), "é": "😀"}, MOMENT_MS + n)
        for n in range(1, count + 1)
    ]


def test_client_reads_keys_of_other_types(broker_db, outside, topic):
    broker_db.create_topic(topic)
    broker_db.sql("SELECT pulsar.publish(%s, 'x', key => 42)", topic)
    broker_db.sql("SELECT pulsar.publish(%s, 'x', key => %s)", topic, b"\x00\xff")
    broker_db.flush()

    keys = [message.partition_key() for message in outside.read(topic)]
    assert keys == ["42", base64.b64encode(b"\x00\xff").decode()]


def test_client_reads_row_changes(broker_db, outside, topic):
    broker_db.create_topic(topic)
    broker_db.sql(f"""
        CREATE TABLE orders (id int PRIMARY KEY, total numeric);
        CREATE TRIGGER publish AFTER INSERT OR UPDATE OR DELETE ON orders
          FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row('{topic}');
        INSERT INTO orders VALUES (1, 9.5);
        UPDATE orders SET total = NULL;
        UPDATE orders SET id = 2;
        DELETE FROM orders""")
    broker_db.flush()

    assert [
        (m.properties()["op"], m.partition_key(), json.loads(m.data() or "null"))
        for m in outside.read(topic)
    ] == [
        ("c", "1", {"id": 1, "total": 9.5}),
        ("u", "1", {"id": 1, "total": None}),
        ("d", "1", None),
        ("c", "2", {"id": 2, "total": None}),
        ("d", "2", None),
    ]


def test_client_reads_insert_and_copy(broker_db, outside, topic):
    broker_db.create_topic(topic)
    broker_db.foreign_table("t", "id int, _key text", topic=topic, format="json")
    broker_db.sql("INSERT INTO t VALUES (1, 'inserted')")
    with broker_db.connection.cursor().copy("COPY t FROM STDIN") as copy:
        copy.write_row((2, "copied"))
    broker_db.flush()

    messages = [(json.loads(m.data()), m.partition_key()) for m in outside.read(topic)]
    assert messages == [({"id": 1}, "inserted"), ({"id": 2}, "copied")]


@pytest.mark.parametrize("batched", [False, True], ids=["alone", "batched"])
@pytest.mark.parametrize("codec", ["NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY"])
def test_we_read_what_the_client_publishes(broker, broker_db, outside, topic, codec, batched):
    numbers = range(1, 201)
    broker.create_topic(topic)
    outside.produce(
        topic,
        (
            {
                "content": json.dumps({"id": n, "note": "né" * n}).encode(),
                "partition_key": f"😀{n}",
                "properties": {"n": str(n)},
                "event_timestamp": MOMENT_MS + n,
            }
            for n in numbers
        ),
        producer_name="outsider",
        compression_type=getattr(pulsar.CompressionType, codec),
        batching_enabled=batched,
        batching_max_messages=30,
        batching_max_publish_delay_ms=1000,
    )
    assert (broker.backlog(topic) < len(numbers)) == batched

    columns = """id int, note text, _key text, _properties jsonb, _event_time timestamptz,
                 _producer_name text"""
    broker_db.foreign_table("log", columns, topic=topic)
    broker_db.foreign_table("backlog", columns, topic=topic, subscription="s")
    expected = [
        (n, "né" * n, f"😀{n}", {"n": str(n)}, MOMENT + timedelta(milliseconds=n), "outsider")
        for n in numbers
    ]
    assert broker_db.sql("TABLE log") == expected
    assert broker_db.sql("TABLE backlog") == expected
    assert broker_db.sql("SELECT * FROM pulsar.consume(NULL::backlog, 1000)") == expected


def test_we_and_the_client_agree_on_ids_and_times(broker, broker_db, outside, topic):
    broker.create_topic(topic)
    outside.produce(topic, [{"content": b"x"}] * 5, batching_enabled=True)
    broker_db.foreign_table("t", "_message_id text, _publish_time timestamptz", topic=topic)

    assert broker_db.sql(
        """SELECT split_part(_message_id, ':', 1)::bigint, split_part(_message_id, ':', 2)::bigint,
                  split_part(_message_id, ':', 4)::int, extract(epoch FROM _publish_time) * 1000
           FROM t"""
    ) == [
        (at.ledger_id(), at.entry_id(), at.batch_index(), message.publish_timestamp())
        for message in outside.read(topic)
        for at in [message.message_id()]
    ]


def test_keys_land_where_the_java_client_puts_them(broker, engine_db, outside, topic):
    stems = ["customer-", "héllo", "日本", "k😀", "👩‍👩‍👧"]
    keys = [f"{stem}{n}" for stem in stems for n in range(200)]
    keys.append("polygenelubricants")  # its hash is INT32_MIN
    theirs = f"{topic}-java"
    broker.create_topic(theirs, partitions=7)
    subprocess.run(
        java.command(broker, "SendKeys", theirs),
        input="\n".join(keys).encode(),
        check=True,
        timeout=120,
    )
    expected = {
        message.partition_key(): index
        for index, partition in enumerate(outside.read_partitions(theirs))
        for message in partition
    }
    assert expected.keys() == set(keys)

    engine_db.create_topic(topic, partitions=7)
    engine_db.sql("SELECT pulsar.publish(%s, 'x', key => k) FROM unnest(%s::text[]) k", topic, keys)
    engine_db.foreign_table("t", "_key text, _partition int", topic=topic, format="text")
    assert dict(engine_db.sql("TABLE t")) == expected


def test_keyless_messages_reach_every_partition(broker_db, outside, topic):
    broker_db.create_topic(topic, partitions=3)
    for _ in range(60):
        broker_db.sql("SELECT pulsar.publish(%s, 'x')", topic)
        broker_db.flush()

    sizes = [len(partition) for partition in outside.read_partitions(topic)]
    assert sum(sizes) == 60
    assert min(sizes) > 0
