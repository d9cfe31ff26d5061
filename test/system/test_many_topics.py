"""What is idle costs the worker nothing, and what is dropped or long unused is freed."""

import psycopg
import pytest

from kit.polling import poll

RECEIVE = "SELECT receipt FROM pulsar.receive(%s, 's', 1, '1 min')"


def is_freed(db, receipt):
    """A receipt names its subscription's struct in shared memory."""
    with pytest.raises(psycopg.Error) as caught:
        db.sql("SELECT pulsar.ack(%s)", receipt)
    return "not valid here" in str(caught.value)


def lease_one(db, topic):
    db.create_topic(topic)
    db.sql("SELECT pulsar.publish(%s, 1)", topic)
    return db.value(RECEIVE, topic)


def test_dropped_subscription_is_freed_once_no_transaction_uses_it(engine_db, topic):
    db, other = engine_db, engine_db.session()
    pinned = lease_one(db, topic)
    other.sql("BEGIN")
    other.sql("SELECT FROM pulsar._activity()")
    unpinned = lease_one(db, f"{topic}-2")
    for name in topic, f"{topic}-2":
        db.sql("SELECT pulsar.drop_topic(%s, force => true)", name)
    poll(lambda: is_freed(db, unpinned))
    assert not is_freed(db, pinned)

    other.sql("ROLLBACK")
    poll(lambda: is_freed(db, pinned))
    db.sql("SELECT pulsar.ack(%s)", lease_one(db, topic))


def test_pins_end_with_their_processes(db, topic):
    receipt = lease_one(db, topic)
    db.sql("CREATE TABLE piped (_payload text)")
    db.foreign_table("source", "_payload text", topic=topic, subscription="s")
    db.sql("SELECT pulsar.ack(%s)", receipt)
    db.sql("SELECT pulsar.create_pipe('p', 'source', 'piped')")
    db.sql("SELECT pulsar.publish(%s, 2)", topic)
    poll(lambda: db.sql("TABLE piped"))
    other = db.session()
    pid = other.value("SELECT pg_backend_pid()")
    other.sql("BEGIN")
    other.sql("SELECT FROM pulsar._activity()")
    db.sql("SELECT pg_terminate_backend(%s)", pid)
    db.kill_worker()

    db.sql("SELECT pulsar.drop_pipe('p')")
    db.sql("SELECT pulsar.drop_topic(%s, force => true)", topic)
    poll(lambda: is_freed(db, receipt))


def test_each_pipe_of_a_subscription_is_served(db, topic):
    db.sql("SELECT pulsar.create_subscription(%s, 's', 'shared')", topic)
    db.sql("CREATE TABLE piped (_payload text)")
    db.foreign_table("source", "_payload text", topic=topic, subscription="s")
    for name in "abc":
        db.sql("SELECT pulsar.create_pipe(%s, 'source', 'piped')", name)
    for count, name in enumerate("bca", 1):
        db.sql("SELECT pulsar.publish(%s, 1)", topic)
        poll(lambda count=count: db.value("SELECT count(*) FROM piped") == count)
        db.sql("SELECT pulsar.drop_pipe(%s)", name)


def test_failing_blocks_do_not_write_earlier_messages_again(engine, db, topic, stored):
    """The first block takes the pending messages past a megabyte, and so would each other."""
    db.create_topic(topic)
    db.sql("BEGIN")
    db.sql(f"""DO $$ BEGIN
        PERFORM pulsar.publish('{topic}', repeat('a', 1000)) FROM generate_series(1, 1020);
        FOR i IN 1..30 LOOP
            BEGIN
                PERFORM pulsar.publish('{topic}', repeat('b', 40000));
                RAISE division_by_zero;
            EXCEPTION WHEN division_by_zero THEN
            END;
        END LOOP;
        PERFORM pulsar.publish('{topic}', 'c'::text); END $$""")
    rows = db.value("SELECT n_tup_ins FROM pg_stat_xact_all_tables WHERE relname = '_outbox'")
    db.sql("COMMIT")
    db.flush()
    rows_of_a_write = 9 if engine == "embedded" else 1
    assert 1 <= rows <= 3 * rows_of_a_write
    assert [text[0] for _, text in stored(topic)] == ["a"] * 1020 + ["c"]


@pytest.mark.slow
def test_only_so_many_unused_topics_are_remembered(db):
    count = 11_000
    publish = f"SELECT count(pulsar.publish('t' || n, n)) FROM generate_series(1, {count}) n"
    remembered = "SELECT count(*) FROM pulsar._activity() WHERE kind = 'publish'"
    for _ in range(2):
        db.sql(publish)
        db.flush()
        poll(lambda: db.value(remembered) <= 10_000)
    assert db.value("SELECT sum(messages) FROM pulsar._entries") == 2 * count
