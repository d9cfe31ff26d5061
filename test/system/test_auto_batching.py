"""The batching policy `auto`, on a cluster. The subscription "s" counts the entries."""

from contextlib import closing

import pulsar
import pytest

from kit.broker import rest_name
from kit.outside import TIMEOUT_MS
from kit.polling import poll
from kit.proxy import Proxy

TOTAL = 120


def publish(db, topic):
    """Publishes 40 runs of three messages, with ten keys."""
    db.sql(
        "SELECT pulsar.publish(%s, n::text, key => 'k' || n / 3 %% 10)"
        " FROM generate_series(0, %s - 1) n",
        topic,
        TOTAL,
    )


def entries_added(broker, db, topic):
    before = broker.backlog(topic)
    publish(db, topic)
    db.flush()
    return broker.backlog(topic) - before


def subscribe(client, topic, name="keyed", **options):
    return client.subscribe(topic, name, pulsar.ConsumerType.KeyShared, **options)


@pytest.mark.parametrize("partitions", [0, 2])
def test_each_key_reaches_one_consumer(broker_db, outside, topic, partitions):
    """Whoever produces it. The partitions keep their order too."""
    db = broker_db
    db.create_topic(topic, partitions)
    db.sql("CREATE TABLE t (id int PRIMARY KEY, k text)")
    db.sql("SELECT pulsar.publish_table('t', %s, key => '{k}')", topic)
    db.sql("INSERT INTO t VALUES (0, 'before the consumers')")
    db.flush()
    theirs = [{"content": b"theirs", "partition_key": f"k{n}"} for n in range(50)]
    received = []

    def listener(number):
        return lambda _, m: received.append((m.topic_name(), m.partition_key(), number))

    with closing(outside.client()) as client:
        for number in range(3):
            subscribe(client, topic, message_listener=listener(number))
        db.sql("INSERT INTO t SELECT n, 'k' || n % 50 FROM generate_series(1, 500) n")
        db.flush()
        db.foreign_table("stored", "id int, _partition int, _position numeric", topic=topic)
        assert db.value(
            """SELECT bool_and(id > previous) FROM (
                   SELECT id, lag(id) OVER (PARTITION BY _partition ORDER BY _position) AS previous
                   FROM stored) s"""
        )
        outside.produce(topic, theirs, batching_enabled=False)
        poll(lambda: len(received) == 550)

    assert len(set(received)) == len({(partition, key) for partition, key, _ in received})
    assert {number for *_, number in received} == {0, 1, 2}
    assert not db.warning("publish")


def test_batches_end_where_the_key_changes(broker, broker_db, outside, topic):
    broker_db.create_topic(topic)
    with closing(outside.client()) as client:
        consumer = subscribe(client, topic, properties={"awkward": "\0 \\u0000 é"})
        broker_db.sql(
            """SELECT pulsar.publish(%s, n::text, key, ordering_key => ordering_key)
               FROM (VALUES (1, 'a', NULL), (2, 'a', NULL), (3, 'a', 'x'), (4, 'b', 'x'),
                            (5, NULL, 'x'), (6, 'b', 'y'), (7, NULL, NULL), (8, NULL, NULL),
                            (9, '', NULL), (10, 'a', NULL)) v (n, key, ordering_key)""",
            topic,
        )
        broker_db.flush()
        assert consumer.receive(TIMEOUT_MS).data() == b"1"
    indexes = [message.message_id().batch_index() for message in outside.read(topic)]
    assert indexes == [0, 1, 0, 1, 2, 0, 0, 1, 0, 0]


def test_type_is_remembered_until_the_subscription_goes(broker, broker_db, outside, topic):
    """A broker forgets the type when it unloads the topic."""
    db = broker_db
    broker.create_topic(topic)
    assert entries_added(broker, db, topic) == 1
    with closing(outside.client()) as client:
        subscribe(client, topic)
        db.kill_worker()
        assert entries_added(broker, db, topic) == 40

    db.kill_worker()
    broker.rest("PUT", f"{rest_name(topic)}/unload")
    assert broker.stats(topic)[0]["subscriptions"]["keyed"]["type"] == "None"
    assert entries_added(broker, db, topic) == 40

    db.set_policies(topic, batching="ordered")
    assert entries_added(broker, db, topic) == 1

    broker.rest("DELETE", f"{rest_name(topic)}/subscription/keyed")
    db.set_policies(topic, batching=None)
    poll(lambda: entries_added(broker, db, topic) == 1)


def test_consumer_that_comes_under_traffic_is_seen(broker, broker_db, outside, topic):
    broker.create_topic(topic)
    assert entries_added(broker, broker_db, topic) == 1
    with closing(outside.client()) as client:
        subscribe(client, topic)
        poll(lambda: entries_added(broker, broker_db, topic) == 40)


@pytest.mark.parametrize("scope", ["{}", "~{}.*"])
def test_own_subscription_needs_no_admin_url(broker, db, topic, scope):
    broker.create_topic(topic)
    db.connect(broker.url)
    assert entries_added(broker, db, topic) == 1
    db.sql("SELECT pulsar.create_subscription(%s, 'ours', 'key_shared')", scope.format(topic))
    assert entries_added(broker, db, topic) == 40
    db.sql("""SELECT pulsar.set_policies(%s, '{"type": "shared"}', 'ours')""", scope.format(topic))
    assert entries_added(broker, db, topic) == 1


def test_keys_are_kept_apart_while_the_cluster_cannot_be_asked(broker, db, topic):
    broker.create_topic(topic)
    with closing(Proxy(broker.service_port + 2)) as admin:
        admin.open()
        db.connect(broker.url, f"http://127.0.0.1:{admin.port}")
        admin.close()
        assert entries_added(broker, db, topic) == 40


def test_resend_keeps_the_batches_that_were_chosen(broker, proxy, proxied_db, outside, topic):
    db = proxied_db
    db.create_topic(topic)
    db.set_policies(topic, max_pending_messages=12)
    db.sql("SELECT pulsar.create_subscription(%s, 'ours', 'key_shared')", topic)
    assert entries_added(broker, db, topic) == 40

    proxy.hold_receipts()
    publish(db, topic)
    poll(lambda: broker.received(topic) > TOTAL)
    db.sql("""SELECT pulsar.set_policies(%s, '{"type": "shared"}', 'ours')""", topic)
    db.kill_worker()
    proxy.cut()
    proxy.release()
    db.flush()

    assert [int(message.data()) for message in outside.read(topic)] == 2 * list(range(TOTAL))
    assert broker.backlog(topic) == 80
