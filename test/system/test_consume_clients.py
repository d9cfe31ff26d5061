"""Consuming what the official clients write, and beside their consumers."""

import hashlib
import json
import random
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import psycopg
import pulsar
import pytest

from kit import java
from kit.broker import rest_name
from kit.host import run
from kit.outside import TIMEOUT_MS
from kit.polling import poll

MB = 1 << 20
FIELDS = """payload, key, key_bytes, ordering_key, properties, event_time, deliver_at,
            sequence_id, producer_name, replicated_from, schema_version"""
TYPES = {
    "exclusive": pulsar.ConsumerType.Exclusive,
    "failover": pulsar.ConsumerType.Failover,
    "shared": pulsar.ConsumerType.Shared,
    "key_shared": pulsar.ConsumerType.KeyShared,
}


def at(milliseconds):
    return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=milliseconds)


def take(db, topic, columns="value", most=1000, wait="0"):
    """Receives and acknowledges."""
    query = f"SELECT {columns}, pulsar.ack(receipt) FROM pulsar.receive(%s, 's', %s, %s)"
    return [row[:-1] if len(row) > 2 else row[0] for row in db.sql(query, topic, most, wait)]


def read_and_take(db, topic, columns):
    rows = db.sql(f"SELECT {columns} FROM pulsar.read(%s)", topic)
    assert take(db, topic, columns) == rows
    return rows


def publish(db, topic, numbers):
    db.sql("SELECT pulsar.publish(%s, n, key => n %% 20) FROM unnest(%s::int[]) n", topic, numbers)
    db.flush()


def test_every_field_from_java(broker, broker_db, topic):
    topics = [f"{topic}-false", f"{topic}-true"]
    for name in topics:
        broker.create_topic(name)
    run(*java.command(broker, "Send", "fields", topic))

    full = (b"full", "ké", "ké".encode(), "order", {"a": "日", "": ""}, at(1234))
    for name in topics:
        assert read_and_take(broker_db, name, FIELDS) == [
            (*full, None, 10, "java", None, 0),
            (b"", "", b"", None, {}, None, None, 11, "java", None, 0),
            (None, "AP8=", b"\0\xff", None, {}, None, None, 15, "java", None, 0),
            (b"late", None, None, None, {}, None, at(5678), 20, "java", "far", 0),
        ]


@pytest.mark.parametrize("batching", [False, True])
def test_every_field_from_python(broker, broker_db, outside, topic, batching):
    full = {"partition_key": "ké", "ordering_key": "order", "properties": {"a": "日"}}
    messages = [
        {"content": b"full", "event_timestamp": 1234, "sequence_id": 10, **full},
        {"content": b"", "sequence_id": 11},
        {"content": b"late", "deliver_at": 5678, "sequence_id": 20},
    ]
    broker.create_topic(topic)
    outside.produce(topic, messages[:2], producer_name="python", batching_enabled=batching)
    outside.produce(topic, messages[2:], producer_name="other")

    full = (b"full", "ké", "ké".encode(), "order", {"a": "日"}, at(1234))
    assert read_and_take(broker_db, topic, FIELDS) == [
        (*full, None, 10, "python", None, None),
        (b"", None, None, None, {}, None, None, 11, "python", None, None),
        (b"late", None, None, None, {}, None, at(5678), 20, "other", None, None),
    ]


def test_interleaved_chunks_from_java(broker, broker_db, topic):
    broker.create_topic(topic)
    run(*java.command(broker, "Send", "chunks", topic))

    rows = read_and_take(broker_db, topic, "md5(payload), message_id")
    assert {digest for digest, _ in rows} == {
        hashlib.md5(bytes([letter]) * 1_000_000).hexdigest() for letter in b"abcd"
    }
    later = "SELECT md5(payload), message_id FROM pulsar.read(%s, after => %s)"
    assert broker_db.sql(later, topic, rows[0][1]) == rows[1:]
    poll(lambda: broker.backlog(topic) == 0)


def test_100_megabytes_from_python(broker, broker_db, outside, topic):
    payloads = [b"before", random.Random(1).randbytes(100 * MB), b"after"]
    broker.create_topic(topic)
    outside.produce(topic, ({"content": each} for each in payloads), chunking_enabled=True)

    digests = [hashlib.md5(each).hexdigest() for each in payloads]
    assert take(broker_db, topic, "md5(payload)") == digests
    poll(lambda: broker.backlog(topic) == 0)


def test_chunked_message_as_a_dead_letter(engine_db, topic):
    db, payload = engine_db, random.Random(2).randbytes(6 * MB)
    db.sql("SELECT pulsar.create_subscription(%s, 's', 'key_shared')", topic)
    db.set_policies(topic, chunking=True)
    db.connection.execute("SELECT pulsar.publish(%s, %b, 'key')", [topic, payload])

    db.sql("SELECT pulsar.nack(receipt, dead_letter => true) FROM pulsar.receive(%s, 's')", topic)
    db.sql("SELECT pulsar.replay_dead_letter(id) FROM pulsar.dead_letters")
    assert take(db, topic, "key, md5(payload)") == [("key", hashlib.md5(payload).hexdigest())]


@pytest.mark.parametrize("batching", ["ordered", "off"])
def test_compacted_view(broker, broker_db, topic, batching):
    db, path = broker_db, f"{rest_name(topic)}/compaction"
    db.create_topic(topic)
    db.set_policies(topic, batching=batching)
    db.foreign_table("log", "_key text, _payload text", topic=topic)
    db.foreign_table("latest", "_key text, _payload text", topic=topic, read_compacted="true")
    db.sql("INSERT INTO log VALUES ('a', '1'), ('b', '2'), ('a', '3'), ('c', '4'), ('c', NULL)")
    db.flush()
    broker.rest("PUT", path)
    poll(lambda: broker.rest("GET", path)["status"] == "SUCCESS")

    assert db.sql("TABLE latest") == [("b", "2"), ("a", "3")]
    db.sql("INSERT INTO log VALUES ('b', '5')")
    assert db.sql("TABLE latest") == [("b", "2"), ("a", "3"), ("b", "5")]
    assert db.value("SELECT count(*) FROM log") == 6


def test_only_committed_transactions_show(new_broker, db, topic):
    broker = new_broker("--set", "transactionCoordinatorEnabled=true")
    broker.create_topic(topic)
    db.connect(broker.url, broker.admin_url)
    read = "SELECT payload FROM pulsar.read(%s)"

    command = java.command(broker, "Send", "transactions", topic)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sender:
        assert b"open\n" in sender.stdout
        assert db.column(read, topic) == take(db, topic, "payload") == [b"committed"]
        sender.communicate(timeout=60)
    assert sender.returncode == 0

    assert db.column(read, topic) == [b"committed", b"open"]
    assert take(db, topic, "payload") == [b"open"]
    assert db.column("SELECT payload FROM pulsar.read(%s, 's')", topic) == []
    poll(lambda: broker.backlog(topic) == 0)


def subscribe(client, topic, kind, **options):
    return client.subscribe(topic, "s", TYPES[kind], **options)


def acknowledge(consumer, timeout=TIMEOUT_MS):
    message = consumer.receive(timeout)
    consumer.acknowledge(message)
    return int(message.data())


@pytest.mark.parametrize("kind", ["shared", "key_shared"])
def test_sharing_with_an_outside_consumer(broker, broker_db, outside, topic, kind):
    db, numbers, ours, theirs = broker_db, list(range(400)), [], []
    policies = json.dumps({"consumer_name": "database", "receiver_queue_size": 10})
    db.sql("SELECT pulsar.create_subscription(%s, 's', %s, policies => %s)", topic, kind, policies)
    db.set_policies(topic, batching="off")

    def take_in_turn():
        ours.extend(take(db, topic, most=10))
        try:
            while True:
                theirs.append(acknowledge(consumer, 20))
        except pulsar.Timeout:
            return len(ours + theirs) >= len(numbers)

    with closing(outside.client()) as client:
        consumer = subscribe(client, topic, kind, consumer_name="python", receiver_queue_size=10)
        assert take(db, topic) == []
        stats = broker.stats(topic)[0]["subscriptions"]["s"]
        assert {each["consumerName"] for each in stats["consumers"]} == {"database", "python"}
        publish(db, topic, numbers)
        poll(take_in_turn)
        poll(lambda: broker.backlog(topic) == 0)

    assert ours
    assert theirs
    assert sorted(ours + theirs) == numbers
    if kind == "key_shared":
        assert not {n % 20 for n in ours} & {n % 20 for n in theirs}
        assert sorted(ours, key=lambda n: n % 20) == sorted(ours, key=lambda n: (n % 20, n))


def test_taking_over_an_exclusive_subscription(broker, broker_db, outside, topic):
    """The other tool makes it, and leaves it in mid-batch."""
    db = broker_db
    with closing(outside.client()) as client:
        consumer = subscribe(client, topic, "exclusive", batch_index_ack_enabled=True)
        publish(db, topic, [1, 2])
        publish(db, topic, [3, 4, 5])
        with pytest.raises(psycopg.errors.ObjectInUse):
            take(db, topic)
        assert [acknowledge(consumer) for _ in range(3)] == [1, 2, 3]
        consumer.close()

    assert take(db, topic, wait="1 min") == [4, 5]
    poll(lambda: broker.backlog(topic) == 0)


def test_failover_beside_an_outside_consumer(broker, broker_db, outside, topic):
    """The broker deals out the partitions in the order of the consumers' names."""
    db, policies = broker_db, json.dumps({"type": "failover", "consumer_name": "b"})
    broker.create_topic(topic, partitions=2)
    db.sql("SELECT pulsar.set_policies(%s, %s, 's')", topic, policies)
    db.set_policies(topic, batching="off")
    with closing(outside.client()) as client:
        consumer = subscribe(client, topic, "failover", consumer_name="a")
        assert take(db, topic) == []
        publish(db, topic, [1, 2, 3, 4])
        assert take(db, topic, wait="1 min") == [1, 3]
        assert acknowledge(consumer) == 2
        consumer.close()

    assert take(db, topic, wait="1 min") == [4]
    poll(lambda: broker.backlog(topic) == 0)


def test_types_must_agree(broker_db, outside, topic):
    broker_db.sql("SELECT pulsar.create_subscription(%s, 's', 'key_shared')", topic)
    with closing(outside.client()) as client:
        subscribe(client, topic, "shared")
        with pytest.raises(psycopg.errors.ObjectInUse, match="agree on its type"):
            take(broker_db, topic)


def test_partitions_and_topics_that_appear_during_a_wait(broker, broker_db, outside, topic):
    db, pattern = broker_db, f"~{topic}.*"
    broker.create_topic(topic, partitions=1)
    db.sql("SELECT pulsar.create_subscription(%s, 's', 'failover', 'latest')", pattern)
    waiting = "SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = %s"

    def arrives_at(name, prepare):
        with ThreadPoolExecutor() as pool:
            pid = db.connection.info.backend_pid
            rows = pool.submit(take, db, pattern, "payload", wait="1 min")
            poll(lambda: db.cluster.admin.value(waiting, pid))
            prepare()
            outside.produce(name, [{"content": name.encode()}])
            return rows.result() == [name.encode()]

    assert arrives_at(f"{topic}-new", lambda: None)
    grow = f"{rest_name(topic)}/partitions"
    assert arrives_at(f"{topic}-partition-2", lambda: broker.rest("POST", grow, 3))


def test_another_cluster_with_the_same_ids(broker, new_broker, db, topic):
    """Our cursor, which is from the first cluster, covers the ids that the second one issues."""
    fresh, names = new_broker(), [f"{topic}-{way}" for way in ("consume", "delete", "restart")]
    ledger = "SELECT split_part(message_id, ':', 1)::int FROM pulsar.read(%s, max_messages => 1)"
    db.connect(fresh.url, fresh.admin_url)
    for name in names:
        db.create_topic(name)
    for _ in range(len(names) + 8):
        broker.create_topic(f"{topic}-{uuid.uuid4()}")  # each takes a ledger id

    db.connect(broker.url, broker.admin_url)
    for name in names:
        broker.create_topic(name)
        publish(db, name, [1])
        assert take(db, name) == [1]
        poll(lambda name=name: broker.backlog(name) == 0)
    consumed_ledger = db.value(ledger, names[0])

    db.connect(fresh.url, fresh.admin_url)
    for name in names:
        publish(db, name, [2, 3])
        assert db.value(ledger, name) < consumed_ledger
        assert db.column("SELECT value FROM pulsar.read(%s, 's')", name) == [2, 3]
    db.foreign_table("backlog", "_value jsonb", topic=names[1], subscription="s")
    assert take(db, names[0]) == [2, 3]
    assert db.column("DELETE FROM backlog RETURNING _value") == [2, 3]
    db.cluster.restart()
    assert [take(db, name) for name in names] == [[], [], [2, 3]]
    poll(lambda: not any(fresh.backlog(name) for name in names))
