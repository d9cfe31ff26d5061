"""Messages that are larger than the broker's limit of 5 MB."""

import hashlib
import random
from contextlib import closing

import psycopg
import pulsar
import pytest

from kit import java
from kit.memory import MemoryWatch
from kit.outside import TIMEOUT_MS
from kit.polling import poll

MB = 1024 * 1024
LIMIT = 128 * MB


def noise(size):
    return random.Random(size).randbytes(size)


def md5(payload):
    return hashlib.md5(payload).hexdigest()


def publish(db, topic, payload, key=None):
    """The payload goes in binary, which is half the size."""
    db.connection.execute(
        'SELECT pulsar.publish(%s, %b, %s::text, \'{"a": "b"}\')', [topic, payload, key]
    )


def receive(outside, topic, count):
    with closing(outside.client()) as client:
        consumer = client.subscribe(
            topic, "python", initial_position=pulsar.InitialPosition.Earliest
        )
        return [consumer.receive(TIMEOUT_MS) for _ in range(count)]


def test_large_message_is_refused_without_the_policy(broker_db, outside, topic):
    broker_db.create_topic(topic)
    publish(broker_db, topic, b"before")
    with pytest.raises(psycopg.errors.ProgramLimitExceeded, match="chunking"):
        publish(broker_db, topic, noise(6 * MB))
    publish(broker_db, topic, b"after")
    broker_db.flush()

    assert [message.data() for message in outside.read(topic)] == [b"before", b"after"]


def test_clients_reassemble_chunks(broker, broker_db, outside, topic):
    """One is incompressible, one is compressed and split, and one shrinks to a single entry."""
    payloads = [b"before", noise(6 * MB), noise(8 * MB).hex().encode(), bytes(20 * MB), b"after"]
    broker_db.create_topic(topic)
    broker_db.set_policies(topic, chunking=True, compression="zstd")
    with java.receiving(broker, [topic], len(payloads)) as in_java:
        for payload in payloads:
            publish(broker_db, topic, payload, "k")

    expected = [(md5(payload), "k", {"a": "b"}) for payload in payloads]
    in_python = receive(outside, topic, len(payloads))
    assert [(md5(m.data()), m.partition_key(), m.properties()) for m in in_python] == expected
    assert [
        (m["md5"], bytes.fromhex(m["key"]).decode(), m["properties"]) for m in in_java
    ] == expected
    assert broker.backlog(topic) == 7


def test_largest_message(request, engine, engine_db, topic):
    db = engine_db
    payload = noise(LIMIT)
    db.create_topic(topic)
    db.set_policies(topic, chunking=True)
    with MemoryWatch(db.cluster) as memory:
        publish(db, topic, payload)
        assert db.value("CALL pulsar.send(%s, 'after', timeout => '90 s')", topic)
    assert memory.peak < 5 * LIMIT

    if engine == "broker":
        received = [md5(m.data()) for m in receive(request.getfixturevalue("outside"), topic, 2)]
    else:
        db.foreign_table("t", "_payload bytea", topic=topic, subscription="s")
        received = db.column("SELECT md5(_payload) FROM pulsar.consume(NULL::t)")
    assert received == [md5(payload), md5(b"after")]


def test_keyless_chunks_reach_one_key_shared_consumer(broker, broker_db, topic):
    payloads = [noise(11 * MB + n) for n in range(3)]
    broker_db.create_topic(topic)
    broker_db.set_policies(topic, chunking=True)
    with java.receiving(broker, [topic], len(payloads), "Key_Shared", consumers=3) as received:
        for payload in payloads:
            publish(broker_db, topic, payload)

    assert {message["md5"] for message in received} == set(map(md5, payloads))


def test_send_timeout_shorter_than_a_chunk_takes(broker, broker_db, outside, topic):
    """The topic does not deduplicate."""
    payload = noise(12 * MB)
    broker.create_topic(topic)
    broker_db.set_policies(topic, chunking=True, send_timeout="10 ms")
    publish(broker_db, topic, payload)
    broker_db.flush()

    assert md5(receive(outside, topic, 1)[0].data()) == md5(payload)


@pytest.mark.parametrize("deduplicated", [True, False], ids=["deduplicated", "plain"])
@pytest.mark.parametrize("fault", ["connection", "server", "long outage"])
def test_fault_in_mid_message(broker, proxy, db, outside, topic, fault, deduplicated):
    payload = noise(12 * MB)
    db.connect(proxy.url, broker.admin_url)
    (db if deduplicated else broker).create_topic(topic)
    db.set_policies(topic, chunking=True)
    publish(db, topic, b"before")
    db.flush()

    # Nothing follows the first chunk until its receipt, since the topic has had none so large.
    proxy.hold_receipts()
    publish(db, topic, payload)
    publish(db, topic, b"after")
    poll(lambda: broker.backlog(topic) == 2)
    if fault == "long outage":
        db.sql("UPDATE pulsar._outbox SET enqueued_at = enqueued_at - interval '1 hour'")
    if fault != "connection":
        db.cluster.crash()
        db.cluster.start()
    proxy.cut()
    proxy.release()
    db.flush()

    received = [md5(message.data()) for message in receive(outside, topic, 3)]
    assert received == [md5(b"before"), md5(payload), md5(b"after")]
    markers = 0 if deduplicated or fault == "connection" else 1
    assert broker.backlog(topic) == (6 if fault == "long outage" else 5) + markers
