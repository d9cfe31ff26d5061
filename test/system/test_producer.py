"""The producer's policies and pulsar.send(), as the broker and the official clients see them."""

import base64
import hashlib
import itertools
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pulsar
import pytest
from psycopg.types.json import Jsonb

from kit import java
from kit.outside import TIMEOUT_MS
from kit.polling import poll

CODECS = ["none", "lz4", "zlib", "zstd", "snappy"]
BATCHINGS = ["ordered", "by_key", "off"]
EVENT_MS = 1_709_208_000_123
TEXT = "né😀" * 100
PAST = "2020-01-01"

# payload, key, ordering key, properties, event time, deliver_at
SAMPLES = [
    (TEXT.encode(), "k😀", "order", {"é": "😀", "empty": ""}, EVENT_MS, None),
    (b"\x00\xff" * 100, b"\x00\xff", None, {}, 0, None),
    (b"", "empty", None, {}, 0, None),
    (None, "tombstone", None, {"op": "d"}, 0, None),
    (b"no key", None, None, {}, 0, None),
    (b"delayed" * 50, "late", None, {"a": "b"}, EVENT_MS, PAST),
    (None, None, "delayed", {}, 0, PAST),
]


def publish_samples(db, topic):
    with db.connection.transaction():
        for payload, key, ordering_key, properties, event_ms, deliver_at in SAMPLES:
            db.sql(
                "SELECT pulsar.publish(%s, %s::bytea, %s, %s, to_timestamp(nullif(%s, 0) / 1000.0),"
                " %s, %s)",
                topic,
                payload,
                key,
                Jsonb(properties),
                event_ms,
                deliver_at,
                ordering_key,
            )


def as_java_sees(payload, key, ordering_key, properties, event_ms, _):
    binary_key = isinstance(key, bytes)
    return {
        "md5": None if payload is None else hashlib.md5(payload).hexdigest(),
        "key": key and (key if binary_key else key.encode()).hex(),
        "binary_key": binary_key,
        "ordering_key": ordering_key and ordering_key.encode().hex(),
        "properties": properties,
        "event_time": event_ms,
    }


def as_python_sees(payload, key, ordering_key, properties, event_ms, _):
    """It shows NULL as empty, and a binary key in base64."""
    key = base64.b64encode(key).decode() if isinstance(key, bytes) else key
    return (payload or b"", key or "", ordering_key or "", properties, event_ms)


def publish_numbers(db, topic, first, last, keys=7):
    db.sql(
        "SELECT pulsar.publish(%s, n::text, key => 'k' || n %% %s) FROM generate_series(%s, %s) n",
        topic,
        keys,
        first,
        last,
    )


def by_key(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def numbers_by_key(messages):
    return by_key((message.partition_key(), int(message.data())) for message in messages)


def expected_by_key(last, keys=7):
    return by_key((f"k{n % keys}", n) for n in range(1, last + 1))


def status(db, column):
    return db.value(f"SELECT {column} FROM pulsar.status WHERE kind = 'publish'")


def test_clients_see_every_field(broker, broker_db, outside, topic):
    """Under each codec and batching rule."""
    db = broker_db
    topics = [f"{topic}-{codec}-{rule}" for codec, rule in itertools.product(CODECS, BATCHINGS)]
    began = time.time() * 1000 - 1
    for name in topics:
        *_, codec, rule = name.split("-")
        broker.create_topic(name)
        db.set_policies(name, compression=codec, batching=rule, producer_name="shop")
        publish_samples(db, name)
    db.flush()
    with java.receiving(broker, topics, len(topics) * len(SAMPLES)) as received:
        pass

    for name in topics:
        in_java = [message for message in received if message["topic"].endswith(name)]
        in_python = outside.read(name)
        assert [m["sequence_id"] for m in in_java] == list(range(len(SAMPLES)))
        assert all(m["producer_name"].startswith("shop-") for m in in_java)
        assert all(began <= m["publish_time"] <= time.time() * 1000 for m in in_java)
        assert [(m.producer_name(), m.publish_timestamp()) for m in in_python] == [
            (m["producer_name"], m["publish_time"]) for m in in_java
        ]

        seen = [
            (m.data(), m.partition_key(), m.ordering_key(), m.properties(), m.event_timestamp())
            for m in in_python
        ]
        expected = [as_python_sees(*sample) for sample in SAMPLES]
        assert sorted(seen, key=lambda m: m[:3]) == sorted(expected, key=lambda m: m[:3]), name
        for sample in SAMPLES:
            fields = as_java_sees(*sample).items()
            assert any(fields <= message.items() for message in in_java), (name, sample)


def test_each_codec_is_the_one_used(broker, broker_db, topic):
    sizes = {}
    for codec in CODECS:
        name = f"{topic}-{codec}"
        broker.create_topic(name)
        broker_db.set_policies(name, compression=codec)
        broker_db.sql("SELECT pulsar.publish(%s, repeat(%s, 100))", name, TEXT)
        broker_db.flush()
        sizes[codec] = broker.stats(name)[0]["bytesInCounter"]

    assert len(set(sizes.values())) == len(CODECS)
    assert sizes.pop("none") > 10 * max(sizes.values())


def test_key_shared_consumers_each_get_their_own_keys(broker, broker_db, topic):
    total, keys = 6000, 1000
    broker_db.create_topic(topic, partitions=2)
    broker_db.set_policies(topic, batching="by_key")
    with java.receiving(broker, [topic], total, "Key_Shared", consumers=3) as received:
        for first in range(0, total, 2000):
            broker_db.sql(
                """SELECT pulsar.publish(%s, 'x', n %% %s, jsonb_build_object('n', n))
                   FROM generate_series(%s + 1, %s + 2000) n""",
                topic,
                keys,
                first,
                first,
            )

    owners = {(message["key"], message["consumer"]) for message in received}
    assert len(owners) == keys
    assert {consumer for _, consumer in owners} == {0, 1, 2}
    for numbers in by_key((m["key"], int(m["properties"]["n"])) for m in received).values():
        assert numbers == list(range(numbers[0], total + 1, keys))
    assert not any(message["ordering_key"] for message in received)
    assert broker.backlog(topic) < total / 3  # they were batched


@pytest.mark.parametrize("rule", BATCHINGS)
def test_broker_holds_back_a_delayed_message(broker_db, outside, topic, rule):
    broker_db.create_topic(topic)
    broker_db.set_policies(topic, batching=rule)
    with closing(outside.client()) as client:
        consumer = client.subscribe(topic, "shared", pulsar.ConsumerType.Shared)
        broker_db.sql(f"""
            SELECT pulsar.publish('{topic}', 'before', 'k');
            SELECT pulsar.publish('{topic}', 'later', 'k', deliver_at => now() + '1 hour');
            SELECT pulsar.publish('{topic}', 'after', 'k')""")
        assert [consumer.receive(TIMEOUT_MS).data() for _ in range(2)] == [b"before", b"after"]


@pytest.mark.parametrize("fault", ["worker", "server"])
@pytest.mark.parametrize("rule", BATCHINGS)
def test_resend_ignores_changed_policies(broker, proxy, proxied_db, outside, topic, rule, fault):
    """The broker has part of a claim, and every policy changes before the rest is sent."""
    db = proxied_db
    db.create_topic(topic, partitions=2)
    db.set_policies(topic, batching=rule, batch_max_messages=5, max_pending_messages=12)
    publish_numbers(db, topic, 1, 50)
    db.flush()

    proxy.hold_receipts()
    publish_numbers(db, topic, 51, 250)
    poll(lambda: broker.received(topic) > 50)
    assert broker.received(topic) <= 50 + 2 * 12
    db.set_policies(
        topic,
        batching=BATCHINGS[BATCHINGS.index(rule) - 1],
        batch_max_messages=9,
        max_pending_messages=None,
        compression="zstd",
        hashing="murmur3",
        producer_name="changed",
    )
    if fault == "worker":
        db.kill_worker()
    else:
        db.cluster.crash()
        db.cluster.start()
    proxy.cut()
    publish_numbers(db, topic, 251, 300)
    proxy.release()
    db.flush()

    messages = outside.read(topic)
    old = [m for m in messages if m.producer_name().startswith("pg-")]
    new = [m for m in messages if m.producer_name().startswith("changed-")]
    assert numbers_by_key(old) == expected_by_key(250)
    assert sorted(int(m.data()) for m in new) == list(range(251, 301))


def test_send_timeout_reports_and_drops_nothing(broker, proxy, db, outside, topic):
    db.connect(proxy.url, broker.admin_url, request_timeout="1 hour")
    db.create_topic(topic)
    db.set_policies(topic, send_timeout="200 ms")
    publish_numbers(db, topic, 1, 10)
    db.flush()

    proxy.hold_receipts()
    publish_numbers(db, topic, 11, 20)
    poll(lambda: status(db, "state = 'retrying' AND last_error ~ 'within send_timeout'"))
    proxy.release()
    db.flush()

    assert numbers_by_key(outside.read(topic)) == expected_by_key(20)
    assert status(db, "state") == "ok"


def test_batch_leaves_when_full_or_due(broker, broker_db, topic):
    """Nothing waits on the outbox until a batch has left, since that would end the delay."""
    db = broker_db
    db.create_topic(topic)
    db.set_policies(topic, batch_max_delay="1 min", batch_max_messages=5)
    for n in range(5):
        publish_numbers(db, topic, n, n)
    poll(lambda: broker.received(topic) == 5, timeout=45)
    db.flush()  # the broker counts an entry before it has stored it
    assert broker.backlog(topic) == 1

    db.set_policies(topic, batch_max_delay="100 ms")
    publish_numbers(db, topic, 5, 5)
    poll(lambda: broker.received(topic) == 6, timeout=45)


@pytest.mark.parametrize("rule", BATCHINGS)
def test_send_gives_the_id_that_the_client_sees(broker_db, outside, topic, rule):
    broker_db.create_topic(topic, partitions=3)
    broker_db.set_policies(topic, batching=rule)

    def send(key):
        session = broker_db.session()
        texts = [f"{key}{n}" for n in range(10)]
        return [
            (t, session.value("CALL pulsar.send(%s, %s::text, %s)", topic, t, key)) for t in texts
        ]

    with ThreadPoolExecutor() as pool:
        ids = dict(itertools.chain(*pool.map(send, "abcd")))

    assert ids == {
        message.data().decode(): f"{at.ledger_id()}:{at.entry_id()}:{index}:{at.batch_index()}"
        for index, partition in enumerate(outside.read_partitions(topic))
        for message in partition
        for at in [message.message_id()]
    }


def test_send_gives_no_id_after_a_deduplicated_resend(broker, proxy, proxied_db, outside, topic):
    db = proxied_db
    db.create_topic(topic)
    assert db.value("CALL pulsar.send(%s, 'first')", topic)

    proxy.hold_receipts()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(db.session().value, "CALL pulsar.send(%s, 'second')", topic)
        poll(lambda: broker.received(topic) == 2)
        db.kill_worker()
        proxy.cut()
        proxy.release()
        assert call.result() is None

    assert [message.data() for message in outside.read(topic)] == [b"first", b"second"]


def test_send_that_stops_waiting_has_still_published(proxy, proxied_db, outside, topic):
    db = proxied_db
    db.create_topic(topic)
    proxy.close()

    with pytest.raises(psycopg.errors.ConnectionFailure, match="The message is committed"):
        db.sql("CALL pulsar.send(%s, 'timed out', timeout => '100 ms')", topic)
    for count, stop in enumerate(["pg_cancel_backend", "pg_terminate_backend"], 2):
        session = db.session()
        pid = session.value("SELECT pg_backend_pid()")
        with ThreadPoolExecutor() as pool:
            call = pool.submit(session.sql, "CALL pulsar.send(%s, %s::text)", topic, stop)
            poll(lambda count=count: status(db, "backlog") == count)
            db.sql(f"SELECT {stop}({pid})")
            assert call.exception().sqlstate in ("57014", "57P01")
    proxy.open()

    assert db.value("CALL pulsar.send(%s, 'last')", topic)
    texts = [message.data().decode() for message in outside.read(topic)]
    assert texts == ["timed out", "pg_cancel_backend", "pg_terminate_backend", "last"]


def permits(broker, topic):
    (consumer,) = broker.stats(topic)[0]["subscriptions"]["s"]["consumers"]
    return consumer["availablePermits"]


def test_non_persistent_topic_is_at_most_once(proxy, proxied_db, outside, topic):
    db = proxied_db
    name = f"non-persistent://public/default/{topic}"
    assert db.value("CALL pulsar.send(%s, 'heard by nobody')", name) is None

    with closing(outside.client()) as client:
        consumer = client.subscribe(name, "s")

        def receive(count):
            return [int(consumer.receive(TIMEOUT_MS).data()) for _ in range(count)]

        # The broker drops what arrives before the consumer's permits do.
        poll(lambda: permits(outside.broker, name))
        publish_numbers(db, name, 1, 10)
        assert receive(10) == list(range(1, 11))

        # Each has arrived, but the worker cannot know.
        for number, fault in (11, proxy.cut), (13, db.kill_worker):
            db.flush()
            proxy.hold_receipts()
            publish_numbers(db, name, number, number)
            assert receive(1) == [number]
            fault()
            proxy.cut()
            proxy.release()
            db.flush()
            publish_numbers(db, name, number + 1, number + 1)
            assert receive(1) == [number + 1]

        # What is committed during an outage has not had its chance.
        db.flush()
        proxy.close()
        db.kill_worker()
        publish_numbers(db, name, 15, 15)
        poll(lambda: status(db, "state") == "retrying")
        proxy.open()
        assert receive(1) == [15]
