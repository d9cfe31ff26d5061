"""The order in which the worker takes rows from the outbox."""

from kit.polling import poll


def test_commit_between_discovery_and_gathering(engine_db, stored, topic):
    """A transaction's later row must wait for its earlier one, which is yet to be discovered."""
    db = engine_db
    other = f"{topic}-other"
    slow, stop_gathering, stop_discovery = db.session(), db.session(), db.session()
    spill = "SELECT pulsar.publish(%s, repeat('x', 1100000), key => %s::text)"
    db.create_topic(topic)
    db.create_topic(other)

    stop_gathering.sql("BEGIN; LOCK pulsar._claims")
    slow.sql("BEGIN")
    slow.sql(spill, topic, "first")
    db.sql("SELECT pulsar.publish(%s, 'x', key => 'quick')", topic)
    slow.sql(spill, topic, "second")
    db.sql("SELECT pulsar.publish(%s, 'x')", other)
    discovered = "SELECT 1 FROM pulsar.status WHERE topic LIKE %s AND last_error ~ '_claims'"
    poll(lambda: db.sql(discovered, f"%{other}"))

    stop_discovery.sql("BEGIN; ALTER INDEX pulsar._outbox_xid_idx SET TABLESPACE pg_default")
    slow.sql("COMMIT")
    stop_gathering.sql("ROLLBACK")
    shipped = "SELECT 1 FROM pulsar._activity() WHERE topic LIKE %s AND total_messages > 0"
    poll(lambda: db.sql(shipped, f"%{topic}"))
    stop_discovery.sql("ROLLBACK")

    assert [key for key, _ in stored(topic)] == ["quick", "first", "second"]
