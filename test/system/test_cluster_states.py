"""Clusters as operators and other tools leave them."""

import psycopg
import pulsar
import pytest

from kit.broker import rest_name
from kit.database import Database
from kit.polling import poll


def publish_status(db, columns):
    [row] = db.sql(f"SELECT {columns} FROM pulsar.status WHERE kind = 'publish'")
    return row


def set_topic_policy(broker, topic, policy, value):
    path = f"{rest_name(topic)}/{policy}"
    broker.rest("POST", path, value)
    poll(lambda: broker.rest("GET", path) == value)


def test_topic_made_by_publishing_deduplicates(broker, broker_db, topic):
    broker_db.sql("SELECT pulsar.publish(%s, 'x')", topic)
    broker_db.flush()

    assert publish_status(broker_db, "guarantee") == ("exactly once",)
    assert broker.stats(topic)[0]["deduplicationStatus"] == "Enabled"
    inactive = broker.rest("GET", f"{rest_name(topic)}/inactiveTopicPolicies")
    assert inactive["deleteWhileInactive"] is False


def test_topics_own_size_limit(broker, broker_db, outside, topic):
    """Batches shrink to fit; a message that cannot holds up the rest, and nothing is lost."""
    db = broker_db
    db.create_topic(topic)
    set_topic_policy(broker, topic, "maxMessageSize", 2000)
    noise = "(SELECT string_agg(md5(n || '-' || i), '') FROM generate_series(1, %s) i)"
    publish = f"SELECT pulsar.publish(%s, {noise}, key => n) FROM generate_series(%s, %s) n"
    db.sql(publish, topic, 2, 1, 500)
    db.flush()

    db.sql(publish, topic, 200, 501, 501)
    db.sql(publish, topic, 2, 502, 600)
    poll(lambda: publish_status(db, "state, backlog") == ("blocked", 100))
    db.foreign_table("log", "_key text", topic=topic)
    warnings = []
    db.connection.add_notice_handler(lambda notice: warnings.append(notice.message_primary))
    assert db.value("SELECT count(*) FROM log") == 500
    assert "not yet sent" in warnings[0]

    set_topic_policy(broker, topic, "maxMessageSize", 100000)
    db.flush()
    assert [int(m.partition_key()) for m in outside.read(topic)] == list(range(1, 601))


def test_refused_message_is_not_overtaken_after_an_outage(
    broker, proxy, proxied_db, outside, topic
):
    """A stalled shipper has loaded only the first of its claims when that is refused."""
    db = proxied_db
    db.create_topic(topic)
    set_topic_policy(broker, topic, "maxMessageSize", 2000)
    noise = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, %s) i)"
    publish = f"SELECT pulsar.publish(%s, {noise}, key => %s)"
    db.sql(publish, topic, 1, 0)
    db.flush()

    proxy.hold_sends()
    for key, size in (1, 200), (2, 1):
        db.sql(publish, topic, size, key)
        poll(lambda key=key: db.value("SELECT count(*) FROM pulsar._claims") == key)
    proxy.close()
    db.kill_worker()
    poll(lambda: publish_status(db, "last_error ~ 'refused' AND state = 'retrying'") == (True,))
    proxy.release()
    proxy.open()

    poll(lambda: publish_status(db, "state") == ("blocked",))
    set_topic_policy(broker, topic, "maxMessageSize", 100000)
    db.flush()
    assert [m.partition_key() for m in outside.read(topic)] == ["0", "1", "2"]


def test_scan_and_consume_cross_ledgers(broker, broker_db, topic):
    db = broker_db
    db.create_topic(topic)
    db.foreign_table("log", "n int", topic=topic)
    db.foreign_table("backlog", "n int", topic=topic, subscription="s")
    for n in range(1, 5):
        db.sql("INSERT INTO log VALUES (%s)", n)
        db.flush()
        broker.rest("PUT", f"{rest_name(topic)}/unload")

    assert db.column("TABLE log") == [1, 2, 3, 4]
    assert db.column("DELETE FROM backlog WHERE n IN (2, 4) RETURNING n") == [2, 4]
    poll(lambda: broker.backlog(topic) == 2)
    assert db.column("TABLE backlog") == [1, 3]
    assert db.column("SELECT n FROM pulsar.consume(NULL::backlog)") == [1, 3]
    poll(lambda: broker.backlog(topic) == 0)


def test_subscription_shared_in_turn_with_an_outside_consumer(broker, broker_db, outside, topic):
    db = broker_db
    broker.create_topic(topic)
    db.foreign_table("backlog", "n int", topic=topic, subscription="s")
    outside.produce(topic, [{"content": b'{"n": %d}' % n} for n in range(1, 5)])
    client = outside.client()
    try:
        consumer = client.subscribe(topic, "s", initial_position=pulsar.InitialPosition.Earliest)
        messages = [consumer.receive(30000) for _ in range(4)]
        consumer.acknowledge(messages[0])
        consumer.acknowledge(messages[2])
        poll(lambda: db.column("TABLE backlog") == [2, 4])
        with pytest.raises(psycopg.errors.ObjectInUse):
            db.sql("SELECT pulsar.consume(NULL::backlog)")
    finally:
        client.close()

    # One at a time, since a call that has something does not wait for a stall to clear.
    take = "SELECT n FROM pulsar.consume(NULL::backlog, 1, '30 s')"
    assert [db.value(take), db.value(take)] == [2, 4]


def test_without_admin_url(broker, db, outside, topic):
    broker.create_topic(topic, subscription="theirs")
    outside.produce(topic, [{"content": b'{"n": 1}'}])
    db.connect(broker.url)
    db.sql("SELECT pulsar.create_subscription(%s, 'ours', start_at => 'latest')", topic)
    db.foreign_table("ours", "n int", topic=topic, subscription="ours")
    db.foreign_table("missing", "n int", topic=topic, subscription="missing")
    db.sql("""SELECT pulsar.publish(%s, '{"n": 2}')""", topic)

    assert db.column("TABLE ours") == [2]
    assert db.column("SELECT n FROM pulsar.consume(NULL::ours)") == [2]
    assert db.column("TABLE ours") == []
    with pytest.raises(psycopg.errors.UndefinedObject):
        db.sql("SELECT pulsar.consume(NULL::missing)")
    assert "missing" not in broker.stats(topic)[0]["subscriptions"]


def test_entries_that_do_not_fit_the_buffer(broker, new_cluster, topic):
    db = Database.create(new_cluster(**{"pulsar.buffer_size": "64kB"}))
    noise = "(SELECT string_agg(md5(n || '-' || i), '') FROM generate_series(1, 4000) i)"
    db.foreign_table("log", "_payload text", topic=topic)
    db.foreign_table("backlog", "_payload text", topic=topic, subscription="s")
    for _ in "embedded", "cluster":
        db.create_topic(topic)
        db.sql(f"INSERT INTO log SELECT {noise} FROM generate_series(1, 12) n")
        expected = db.column(f"SELECT md5({noise}) FROM generate_series(1, 12) n")
        assert db.column("SELECT md5(_payload) FROM pulsar.consume(NULL::backlog)") == expected
        db.connect(broker.url, broker.admin_url)


def test_host_name_is_resolved(broker, db, topic):
    db.connect(
        f"pulsar://localhost:{broker.port}", broker.admin_url.replace("127.0.0.1", "localhost")
    )
    db.create_topic(topic)
    db.foreign_table("log", "n int", topic=topic)
    db.sql("INSERT INTO log VALUES (1)")
    assert db.column("TABLE log") == [1]
