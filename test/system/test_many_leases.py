"""Subscriptions with many leases, gaps or entries, and transactions with many holds."""

import json
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from kit.database import Database
from kit.polling import poll

RECEIVE = "pulsar.receive(%s, 's', %s, '1 min', '1 day')"
CONSUME = "SELECT _payload::int FROM pulsar.consume(NULL::backlog, %s, '1 min')"


def fill(db, topic, count, **policies):
    """The messages have one key, and so are in one partition."""
    create = "SELECT pulsar.create_subscription(%s, 's', 'shared', policies => %s)"
    db.sql(create, topic, json.dumps(policies))
    db.foreign_table("backlog", "_payload text", topic=topic, subscription="s")
    db.sql("SELECT count(pulsar.publish(%s, n, 'key')) FROM generate_series(1, %s) n", topic, count)


@pytest.fixture
def returned(db, topic):
    """One range of messages has been given back, in a partition that may have 1000 ranges."""
    db.sql("SELECT pulsar.create_topic(%s, 250)", topic)
    fill(db, topic, 2500)
    db.sql("BEGIN")
    assert len(db.sql(CONSUME, 2500)) == 2500
    db.sql("ROLLBACK")


def test_leases_of_returned_messages_are_limited_too(db, topic, returned):
    take = f"SELECT value, receipt FROM {RECEIVE}"
    values = []
    for expected in 1000, 1000, 500:
        rows = db.sql(take, topic, 2500)
        assert len(rows) == expected
        values += [value for value, _ in rows]
        db.sql("SELECT pulsar.ack(r) FROM unnest(%s::text[]) r", [receipt for _, receipt in rows])
    assert values == list(range(1, 2501))


def test_gaps_among_returned_messages_are_limited_too(db, returned):
    with pytest.raises(psycopg.errors.ProgramLimitExceeded):
        db.sql("DELETE FROM backlog WHERE mod(_payload::int, 2) = 0")
    assert db.column(CONSUME, 2500) == list(range(1, 2501))


def test_a_fold_rewrites_only_the_rows_that_it_must(engine_db, topic):
    db, count = engine_db, 7000
    fill(db, topic, count)
    far = "SELECT ctid::text FROM pulsar._cursors WHERE span <> ''"

    def await_fold(rows):
        folded = "SELECT bool_and(settled) AND count(*) = %s FROM pulsar._cursors"
        poll(lambda: db.value(folded, rows))

    db.sql("DELETE FROM backlog WHERE mod(_payload::int, 2) = 0")
    await_fold(4)
    before = set(db.column(far))
    assert len(before) == 3

    assert db.column(CONSUME, 1) == [1]
    await_fold(4)
    assert set(db.column(far)) == before

    db.sql("DELETE FROM backlog WHERE _payload::int = %s", count - 3)
    await_fold(4)
    assert len(set(db.column(far)) & before) == 2

    left = [n for n in range(3, count, 2) if n != count - 3]
    packed = db.value("SELECT sum(length(ranges) / 40) FROM pulsar._cursors")
    assert len(left) <= packed <= len(left) + 2
    assert db.column(CONSUME, count) == left
    await_fold(1)


def test_rows_of_many_gaps_are_loaded_after_a_restart(new_cluster, topic):
    db = Database.create(new_cluster())
    fill(db, topic, 5000)
    db.sql("DELETE FROM backlog WHERE mod(_payload::int, 2) = 0")
    poll(lambda: db.value("SELECT bool_and(settled) AND count(*) = 3 FROM pulsar._cursors"))
    db.cluster.restart()
    assert db.session().column(CONSUME, 5000) == list(range(1, 5000, 2))


def test_many_leases_that_are_spread_over_partitions(new_cluster, topic):
    """No partition has enough ranges to yield the lock, but together they have."""
    db = Database.create(new_cluster())
    db.sql("SELECT pulsar.create_topic(%s, 8)", topic)
    fill(db, topic, 0)
    db.sql("SELECT count(pulsar.publish(%s, n, n::text)) FROM generate_series(1, 6000) n", topic)
    db.sql(f"CREATE TABLE held AS SELECT value::int, receipt FROM {RECEIVE}", topic, 6000)
    ack = "SELECT count(pulsar.ack(receipt)) FROM held WHERE mod(value, 2) = 0"
    for end, leased in ("ROLLBACK", 6000), ("COMMIT", 3000):
        db.sql("BEGIN; SAVEPOINT s")
        assert db.value(ack) == 3000
        db.sql(f"RELEASE s; {end}")
        assert db.value("SELECT leased FROM pulsar.status WHERE subscription = 's'") == leased

    left = [(n, 1) for n in range(1, 6000, 2)]
    again = f"SELECT value::int, redelivery_count FROM {RECEIVE} ORDER BY 1"
    db.sql("SELECT pulsar.nack(receipt, '0 s') FROM held WHERE mod(value, 2) = 1")
    assert db.sql(again, topic, 3000) == left
    db.cluster.restart()
    assert db.session().sql(again, topic, 3000) == left


def test_status_counts_an_entry_of_many_leases(db, topic):
    db.sql("SELECT pulsar.create_topic(%s)", topic)
    db.set_policies(topic, batch_max_messages=5000)
    fill(db, topic, 5000)
    db.sql(f"CREATE TABLE held AS SELECT value::int, receipt FROM {RECEIVE}", topic, 4500)
    db.sql("SELECT pulsar.ack(receipt) FROM held WHERE mod(value, 3) = 0")
    counts = "SELECT backlog, leased FROM pulsar.status WHERE subscription = 's'"
    assert db.sql(counts) == [(3500, 3000)]


@pytest.fixture
def one_entry(db, topic, kind):
    """It has so many messages that a call yields the lock while it leases them."""
    db.sql("SELECT pulsar.create_subscription(%s, 's', %s)", topic, kind)
    db.set_policies(topic, batch_max_messages=20_000, batch_max_bytes="1 MB", batching="ordered")
    db.sql("SELECT count(pulsar.publish(%s, n, n::text)) FROM generate_series(1, 20000) n", topic)
    db.flush()


@pytest.mark.parametrize("kind", ["exclusive", "shared", "key_shared"])
def test_one_entry_is_leased_in_parts(db, topic, one_entry):
    take = f"SELECT value::int FROM {RECEIVE}"
    ack = f"SELECT value::int, pulsar.ack(receipt) FROM {RECEIVE}"
    assert [value for value, _ in db.sql(ack, topic, 6001)] == list(range(1, 6002))
    assert db.column(take, topic, 20_000) == list(range(6002, 20_001))


@pytest.mark.parametrize("kind", ["shared"])
def test_calls_that_share_an_entry_get_each_message_once(db, topic, one_entry):
    take = f"SELECT value::int FROM {RECEIVE}"
    with ThreadPoolExecutor(4) as pool:
        calls = list(pool.map(lambda _: db.session().column(take, topic, 5000), range(4)))
    assert all(values == sorted(values) for values in calls)
    assert sorted(value for values in calls for value in values) == list(range(1, 20_001))


def test_dead_letters_are_found_among_many_entries(db, topic):
    db.sql("SELECT pulsar.create_topic(%s)", topic)
    db.set_policies(topic, batch_max_messages=1)
    fill(db, topic, 600)
    db.sql(f"CREATE TABLE held AS SELECT value::int, receipt FROM {RECEIVE}", topic, 600)
    nack = "SELECT pulsar.nack(receipt, dead_letter => true) FROM held WHERE value = %s"
    letters = "SELECT (message).value FROM pulsar.dead_letters ORDER BY id"
    for value in 590, 300, 1:
        db.sql(nack, value)
    assert db.column(letters) == [590, 300, 1]

    # Slots come and go while the window has an index.
    db.sql("SELECT pulsar.ack(receipt) FROM held WHERE value NOT IN (590, 300, 1, 400)")
    db.sql("SELECT pulsar.replay_dead_letter(id) FROM pulsar.dead_letters")
    db.sql("SELECT pulsar.publish(%s, 601, 'key')", topic)
    db.sql(f"SELECT pulsar.nack(receipt, dead_letter => true) FROM {RECEIVE}", topic, 4)
    db.sql(nack, 400)
    assert sorted(db.column(letters)) == [1, 300, 400, 590, 601]


def test_failures_count_together_across_topics_and_savepoints(db):
    for topic in "a", "b", "c":
        create = "SELECT pulsar.create_subscription(%s, 's', 'shared', policies => %s)"
        db.sql(create, topic, json.dumps({"max_redeliveries": 0}))
        db.sql("SELECT pulsar.publish(%s, n) FROM generate_series(1, 2) n", topic)
        db.foreign_table(topic, "_payload text", topic=topic, subscription="s")

    def consume(topic, most=1):
        return len(db.sql(f"SELECT 1 FROM pulsar.consume(NULL::{topic}, %s, '1 min')", most))

    db.sql("BEGIN")
    assert consume("c", 2) == 2
    db.sql("SAVEPOINT outer_one")
    assert consume("a") == 1
    db.sql("SAVEPOINT middle; SAVEPOINT inner_one")
    assert consume("b", 2) + consume("a") == 3
    db.sql("RELEASE middle; ROLLBACK TO outer_one; COMMIT")

    # Four have failed together, so none is given up on, and a transaction may now hold two.
    db.sql("BEGIN")
    assert [consume("a"), consume("b", 2), consume("a")] == [1, 1, 0]
    db.sql("COMMIT")
    assert [consume("a"), consume("b")] == [1, 1]
    assert db.sql("TABLE pulsar.dead_letters") == []
    assert db.value("SELECT sum(leased) FROM pulsar.status") == 0
