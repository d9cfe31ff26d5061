"""The rows of small commits, which are staged under a high rate and merged by the worker."""

import os
import random
import signal
from contextlib import contextmanager, suppress

import pytest

from kit.database import Database
from kit.polling import poll

BURST = """DO $$ BEGIN FOR n IN 1 .. 2000 LOOP
             PERFORM pulsar.publish('burst', n), set_config('synchronous_commit', 'off', true);
             COMMIT;
           END LOOP; END $$"""
PUBLISH = "SELECT pulsar.publish(%s, %s)"
STAGED = "SELECT count(*) FROM pulsar._outbox_staging WHERE topic !~ '/burst$'"
ROWS = "SELECT messages FROM pulsar._outbox WHERE topic !~ '/burst$' ORDER BY generation, lsn"


@contextmanager
def staging(db):
    """Within it the worker is frozen, and has granted room."""

    def freeze_with_room():
        db.sql(BURST)
        worker = poll(db.worker)
        db.cluster.freeze(worker)
        before = db.value("SELECT count(*) FROM pulsar._outbox_staging")
        db.sql("SELECT pulsar.publish('burst', 0)")
        if db.value("SELECT count(*) FROM pulsar._outbox_staging") > before:
            return worker
        os.kill(worker, signal.SIGCONT)
        return None

    worker = poll(freeze_with_room)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(worker, signal.SIGCONT)


def publish_each(db, topic, numbers):
    for number in numbers:
        db.sql(PUBLISH, topic, number)


def publish_unstaged(db, topic, number):
    """Reading the view has the row written before the commit."""
    db.sql(f"{PUBLISH}; TABLE pulsar.pending", topic, number)


def stored(db, topic):
    return db.column("SELECT value::int FROM pulsar.read(%s, max_messages => 100000)", topic)


def test_a_run_ends_at_a_row_that_is_not_staged(engine_db, topic):
    db = engine_db
    db.create_topic(topic)
    db.sql("SELECT pulsar.pause(%s)", topic)
    with staging(db):
        publish_each(db, topic, range(3))
        publish_unstaged(db, topic, 3)
        publish_each(db, topic, range(4, 6))
        assert db.value(STAGED) == 5
        listed = "SELECT convert_from(payload, 'utf8')::int FROM pulsar.outbox WHERE topic ~ %s"
        assert db.column(listed, topic) == list(range(6))
        assert (
            db.value(
                "SELECT backlog FROM pulsar.status WHERE topic ~ %s AND kind = 'publish'", topic
            )
            == 6
        )
    poll(lambda: db.column(ROWS) == [3, 1, 2])
    db.sql("SELECT pulsar.resume(%s)", topic)
    assert stored(db, topic) == list(range(6))


def test_staging_changes_no_message_and_no_order(engine_db, topic):
    """The same transactions go to two sets of topics, and only those of the first are staged."""
    db = engine_db
    chance = random.Random(1)
    payloads = "'text'::text", """'{"a": 1}'::jsonb""", "'\\x00ff'::bytea", "repeat('x', 5000)"
    publish = "SELECT pulsar.publish('@{}', {}, '{}')"
    transactions = [
        ";".join(
            publish.format(chance.randrange(2), *chance.choices(payloads, (9, 3, 3, 1)), f"{n}.{i}")
            for i in range(chance.randint(1, 3))
        )
        + chance.choice(["; COMMIT"] * 8 + ["; ROLLBACK", "; TABLE pulsar.pending; COMMIT"])
        for n in range(300)
    ]
    for name in "a0", "a1", "b0", "b1":
        db.create_topic(topic + name)
    with staging(db):
        for transaction in transactions:
            db.sql("BEGIN;" + transaction.replace("@", f"{topic}a"))
        assert db.value(STAGED) > 200
    for transaction in transactions:
        unstaged = transaction.replace("; COMMIT", "; TABLE pulsar.pending; COMMIT")
        db.sql("BEGIN;" + unstaged.replace("@", f"{topic}b"))

    read = "SELECT key, payload, properties FROM pulsar.read(%s, max_messages => 1000)"
    for number in range(2):
        assert len(plain := db.sql(read, f"{topic}b{number}")) > 200
        assert db.sql(read, f"{topic}a{number}") == plain


@pytest.fixture
def waiting_db(new_cluster, topic):
    """A synchronous commit waits for a standby, and becomes visible once that is cancelled."""
    db = Database.create(new_cluster(synchronous_standby_names="none", synchronous_commit="local"))
    db.create_topic(topic)
    return db


def publish_late(db, topic, number):
    """Returns how to let the commit end."""
    late = db.session()
    pid = late.value("SET synchronous_commit = on; SELECT pg_backend_pid()")
    waiting = "SELECT 1 FROM pg_stat_activity WHERE pid = %s AND state = 'active'"
    late.connection.pgconn.send_query(f"SELECT pulsar.publish('{topic}', '{number}')".encode())
    poll(lambda: db.sql(f"{waiting} AND wait_event = 'SyncRep'", pid))

    def end():
        db.sql("SELECT pg_cancel_backend(%s)", pid)
        poll(lambda: not db.sql(waiting, pid))

    return end


def test_a_row_whose_commit_is_late_is_found(waiting_db, topic):
    db = waiting_db
    with staging(db):
        end_commit = publish_late(db, topic, 2)
        db.sql(PUBLISH, topic, 1)
    assert stored(db, topic) == [1]
    end_commit()
    assert stored(db, topic) == [1, 2]


def test_a_row_that_is_split_stays_ahead_of_later_ones(waiting_db, topic):
    db = waiting_db
    db.sql("SELECT pulsar.pause(%s)", topic)
    with staging(db):
        db.sql(PUBLISH, topic, "1")
        end_commit = publish_late(db, topic, 3)
        db.sql(PUBLISH, topic, "two")
    poll(lambda: db.column(ROWS) == [2])
    with staging(db):
        end_commit()
        db.sql(PUBLISH, topic, "4")
    poll(lambda: db.column(ROWS) == [2, 2])
    db.sql("SELECT pulsar.create_schema(%s, 'int32'), pulsar.resume(%s)", topic, topic)
    poll(lambda: db.column(ROWS) == [1, 2])
    listed = "SELECT payload FROM pulsar.outbox WHERE topic ~ %s"
    assert db.column(listed, topic) == [b"two", b"3", b"4"]


@pytest.mark.parametrize(
    ("call", "end", "here", "there"),
    [
        ("discard_outbox(%s)", "COMMIT", [3, 4], []),
        ("discard_outbox(%s)", "ROLLBACK", [0, 1, 2, 3, 4], []),
        ("redirect_outbox(%s, 'there')", "COMMIT", [3, 4], [0, 1, 2]),
    ],
)
def test_an_admin_function_has_the_staged_rows_to_itself(db, topic, call, end, here, there):
    for name in topic, "there", "other":
        db.create_topic(name)
    admin = db.session()
    with staging(db):
        publish_each(db, topic, range(3))
        assert admin.value(f"BEGIN; SELECT pulsar.{call}", topic) == 3
        db.sql(PUBLISH, topic, 3)
        publish_unstaged(db, topic, 4)
        db.sql(PUBLISH, "other", 5)
    assert stored(db, "other") == [5]
    assert db.value(STAGED) == 4
    admin.sql(end)
    assert (stored(db, topic), stored(db, "there")) == (here, there)


def test_more_topics_than_one_merge_takes(db):
    publish = "SELECT count(pulsar.publish('t' || n, %s)) FROM generate_series(%s + 1, %s) n"
    db.sql("SELECT pulsar.create_subscription('t' || n, 's') FROM generate_series(1, 200) n")
    with staging(db):
        for value, step in (1, 10), (2, 200), (3, 10):
            for first in range(0, 200, step):
                db.sql(publish, value, first, first + step)
        assert db.value(STAGED) == 400
    assert all(stored(db, f"t{n}") == [1, 2, 3] for n in range(200, 0, -7))


def test_a_misfit_holds_up_no_earlier_transaction(engine_db, topic):
    db = engine_db
    db.create_topic(topic)
    db.sql("SELECT pulsar.pause(%s)", topic)
    with staging(db):
        publish_each(db, topic, ["1", "2"])
        db.sql(f"{PUBLISH}; {PUBLISH}", topic, "3", topic, "no number")
        db.sql(PUBLISH, topic, "4")
    poll(lambda: db.column(ROWS) == [5])
    db.sql("SELECT pulsar.create_schema(%s, 'int32'), pulsar.resume(%s)", topic, topic)
    poll(lambda: db.column(ROWS) == [2, 1])
    assert db.value("SELECT pulsar.discard_outbox(%s)", topic) == 3
    assert stored(db, topic) == [1, 2]


def test_a_damaged_row_stalls_only_its_topic(db, topic):
    for name in topic, "other":
        db.create_topic(name)
    with staging(db):
        db.sql(PUBLISH, topic, 1)
        db.sql(PUBLISH, "other", 2)
        damage = "UPDATE pulsar._outbox SET data = set_byte(data, 0, 99) WHERE topic ~ %s"
        db.sql(damage, topic)
    assert stored(db, "other") == [2]
    status = "SELECT state, last_error ~ 'unknown version' FROM pulsar.status WHERE topic ~ %s"
    poll(lambda: ("blocked", True) in db.sql(status, topic))
    assert db.value("SELECT pulsar.discard_outbox(%s)", topic) == 1
    db.sql(PUBLISH, topic, 3)
    assert stored(db, topic) == [3]


def test_a_frozen_worker_lets_only_so_much_be_staged(db, topic):
    db.create_topic(topic)
    wide = f"""DO $$ BEGIN FOR n IN 1 .. 3000 LOOP
                 PERFORM pulsar.publish('{topic}', n, string_agg(md5(random()::text), '')),
                         set_config('synchronous_commit', 'off', true) FROM generate_series(1, 110);
                 COMMIT;
               END LOOP; END $$"""
    with staging(db):
        db.sql(wide)
        assert 1000 < db.value(STAGED) < 2500
    assert stored(db, topic) == list(range(1, 3001))


def test_staged_rows_survive_a_crash_and_a_dump(new_cluster, topic):
    db = Database.create(new_cluster())
    copy = Database.create(db.cluster, extension=False)
    db.create_topic(topic)
    with staging(db):
        publish_each(db, topic, range(2))
        publish_unstaged(db, topic, 2)
        db.sql(PUBLISH, topic, 3)
        db.restore_into(copy)
        db.cluster.crash()
    db.cluster.start()
    for each in db, copy:
        each.sql(PUBLISH, topic, 4)
        assert stored(each, topic) == list(range(5))


def test_a_mirror_gets_staged_transactions_whole(engine_db, topic):
    db = engine_db
    db.sql("CREATE TABLE t (id int PRIMARY KEY, n int); CREATE PUBLICATION p FOR TABLE t")
    db.sql("CREATE SCHEMA copy; SELECT pulsar.create_stream('p', %s)", topic)
    db.sql("SELECT pulsar.create_mirror('m', %s, %s)", topic, '{"schema": "copy"}')
    with staging(db):
        for number in range(50):
            db.sql("INSERT INTO t VALUES (%s, 0); UPDATE t SET n = n + 1 WHERE id < 3", number)
        assert db.value(STAGED) == 50
    poll(lambda: db.value("SELECT to_regclass('copy.t')"))
    poll(lambda: db.sql("TABLE copy.t ORDER BY id") == db.sql("TABLE t ORDER BY id"))
