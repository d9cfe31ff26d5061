"""Admin functions against publishers, the worker and each other."""


def test_reading_does_not_wait_for_its_own_fence(db, topic):
    warnings = []
    db.connection.add_notice_handler(lambda notice: warnings.append(notice.message_detail))
    db.create_topic(topic)
    db.sql("SELECT pulsar.pause(%s)", topic)
    db.sql("SELECT pulsar.publish(%s, 1)", topic)

    db.sql("BEGIN; SELECT pulsar.discard_outbox(%s)", topic)
    assert (db.sql("SELECT 1 FROM pulsar.read(%s)", topic), warnings) == ([], [])
    db.session().sql("SELECT pulsar.publish(%s, 2)", topic)
    assert db.sql("SELECT 1 FROM pulsar.read(%s)", topic) == []
    assert "this transaction" in warnings[0]
    db.sql("SELECT pulsar.resume(%s); COMMIT", topic)
    assert db.column("SELECT value FROM pulsar.read(%s)", topic) == [2]
