"""A message is published if and only if its transaction commits, and in commit order."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from kit.polling import poll


def publish(session, topic, text):
    session.sql("SELECT pulsar.publish(%s, %s::text)", topic, text)


def test_only_what_commits_is_published(engine_db, stored, topic):
    db = engine_db
    db.create_topic(topic)
    db.sql(f"""
        BEGIN; SELECT pulsar.publish('{topic}', 'rolled back'); ROLLBACK;

        BEGIN;
        SELECT pulsar.publish('{topic}', 'before the savepoint');
        SAVEPOINT a; SELECT pulsar.publish('{topic}', 'rolled back to'); ROLLBACK TO a;
        SAVEPOINT b; SELECT pulsar.publish('{topic}', 'released'); RELEASE b;
        COMMIT;

        BEGIN; SELECT pulsar.publish('{topic}', 'prepared, undone'); PREPARE TRANSACTION 'undone';
        BEGIN; SELECT pulsar.publish('{topic}', 'prepared'); PREPARE TRANSACTION 'kept'""")
    committed = [(None, "before the savepoint"), (None, "released")]
    assert stored(topic) == committed

    db.sql("ROLLBACK PREPARED 'undone'")
    db.sql("COMMIT PREPARED 'kept'")
    assert stored(topic) == [*committed, (None, "prepared")]


def test_commit_prepared_is_shipped_unasked(broker, broker_db, topic):
    broker_db.create_topic(topic)
    broker_db.sql(f"BEGIN; SELECT pulsar.publish('{topic}', 'x'); PREPARE TRANSACTION 'p'")
    broker_db.close()
    broker_db.sql("COMMIT PREPARED 'p'")
    assert poll(lambda: broker.received(topic)) == 1


def test_one_transaction_publishes_to_many_topics(db):
    db.sql("SELECT pulsar.pause()")
    db.sql(
        """SELECT pulsar.publish('t' || n % 500, 't' || n % 500 || repeat(' ', 500))
           FROM generate_series(1, 10000) n"""
    )
    assert db.sql(
        """SELECT count(*), count(DISTINCT topic) FROM pulsar.outbox
           WHERE split_part(topic, '/', -1) = trim(convert_from(payload, 'UTF8'))"""
    ) == [(10000, 500)]


def test_last_commit_of_a_storm_ships_unasked(engine_db, stored, topic):
    """At a high commit rate the worker polls, and commits do not wake it."""
    db, count = engine_db, 3000
    db.create_topic(topic)
    db.sql("SET synchronous_commit = off")
    db.sql(
        """DO $$ BEGIN FOR n IN 1 .. %s LOOP
             PERFORM pulsar.publish(%s, n::text); COMMIT;
           END LOOP; END $$""",
        *(count, topic),
    )
    poll(lambda: not db.value("SELECT count(*) FROM pulsar._outbox"))
    assert [text for _, text in stored(topic)] == [str(n) for n in range(1, count + 1)]


def test_large_savepoint_rolls_back_alone(engine_db, stored, topic):
    """Several megabytes leave the backend's buffer before the savepoint's fate is known."""
    engine_db.create_topic(topic)
    engine_db.sql(f"""
        BEGIN;
        SELECT pulsar.publish('{topic}', 'before');
        SAVEPOINT a;
        SELECT pulsar.publish('{topic}', repeat('x', 1000)) FROM generate_series(1, 5000);
        ROLLBACK TO a;
        SELECT pulsar.publish('{topic}', 'after');
        COMMIT""")
    assert stored(topic) == [(None, "before"), (None, "after")]


@pytest.mark.parametrize("seed", range(3))
def test_random_savepoints_keep_what_a_list_would(db, seed):
    """Runs of messages, of two topics and kinds, some of which fill the backend's buffer."""
    chance, kept, savepoints = random.Random(seed), [], []
    for topic in "ab":
        db.create_topic(topic)
        db.foreign_table(topic, "_key text, _payload bytea", topic=topic)
    db.sql("BEGIN")
    for step in range(300):
        action = chance.choice(["publish"] * 5 + ["SAVEPOINT", "RELEASE", "ROLLBACK TO"])
        if action == "publish":
            topic, kind = chance.choice("aab"), chance.choice(["text", "text", "bytea"])
            count, size = chance.choice([(1, 1), (1, 0), (5, 20), (3, 150_000), (1, 1_100_000)])
            db.sql(f"""SELECT pulsar.publish('{topic}', repeat('x', {size})::{kind}, '{step}.' || n)
                       FROM generate_series(0, {count - 1}) n""")
            kept += [(topic, f"{step}.{n}", size) for n in range(count)]
        elif action == "SAVEPOINT":
            db.sql("SAVEPOINT s")
            savepoints.append(len(kept))
        elif savepoints:
            db.sql(f"{action} s")
            if action == "RELEASE":
                savepoints.pop()
            else:
                del kept[savepoints[-1] :]
    db.sql("COMMIT")
    for topic in "ab":
        found = db.sql(f"SELECT '{topic}', _key, length(_payload) FROM {topic}")
        assert found == [message for message in kept if message[0] == topic]


def test_late_commit_is_not_passed_over(engine_db, stored, topic):
    """The slow transaction is large, so that it has written to the outbox before the quick one."""
    engine_db.create_topic(topic)
    slow = engine_db.session()
    slow.sql("BEGIN")
    slow.sql(
        "SELECT pulsar.publish(%s, lpad(n::text, 1000)) FROM generate_series(1, 3000) n", topic
    )
    publish(engine_db, topic, "quick")
    assert stored(topic) == [(None, "quick")]

    slow.sql("COMMIT")
    assert [text.strip() for _, text in stored(topic)] == ["quick", *map(str, range(1, 3001))]


def test_updates_of_a_row_arrive_in_commit_order(engine_db, stored, topic):
    writers, updates = 4, 250
    engine_db.create_topic(topic, partitions=2)
    engine_db.sql(f"""
        CREATE TABLE counter (id int PRIMARY KEY, n int);
        INSERT INTO counter VALUES (1, 0);
        CREATE TRIGGER publish AFTER UPDATE ON counter
          FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row('{topic}')""")

    def count(session):
        for _ in range(updates):
            session.sql("UPDATE counter SET n = n + 1")

    with ThreadPoolExecutor(writers) as pool:
        list(pool.map(count, [engine_db.session() for _ in range(writers)]))

    arrived = [json.loads(text)["n"] for _, text in stored(topic)]
    assert arrived == list(range(1, writers * updates + 1))


def test_commit_while_the_broker_is_stopped(broker, broker_db, outside, topic):
    broker_db.create_topic(topic)
    publish(broker_db, topic, "before")
    broker_db.flush()
    broker.stop()
    publish(broker_db, topic, "meanwhile")
    broker.start()

    poll(lambda: broker.received(topic))
    broker_db.flush()
    assert [message.data() for message in outside.read(topic)] == [b"before", b"meanwhile"]


@pytest.mark.parametrize(
    "ddl",
    [
        "CREATE INDEX extra ON pulsar._outbox (lower(topic))",
        "CREATE INDEX extra ON pulsar._outbox (topic) WHERE messages > 1",
        "ALTER TABLE pulsar._outbox ADD CONSTRAINT extra EXCLUDE (lsn WITH =)",
        "ALTER TABLE pulsar._outbox ADD CONSTRAINT extra UNIQUE (lsn) DEFERRABLE",
    ],
)
def test_an_index_that_cannot_be_maintained_is_an_error(db, topic, ddl):
    db.sql("CREATE INDEX plain ON pulsar._outbox (enqueued_at)")
    publish(db, topic, "with a plain index")
    db.sql(ddl)
    with pytest.raises(psycopg.errors.FeatureNotSupported, match='index "extra"'):
        publish(db, topic, "with the other")
