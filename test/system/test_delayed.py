"""More delayed messages than memory holds, and what an attachment reads again."""

import json
import time
from collections import defaultdict, deque

import pytest

from kit.broker import rest_name
from kit.database import Database
from kit.polling import poll
from kit.relay import DELIVERY, kind_of, relay

MANY = 2000  # about 300 fit in memory
TAKE = """INSERT INTO done (n, deliver_at, taken_at)
          SELECT _payload::int, _deliver_at, clock_timestamp()
          FROM pulsar.consume(NULL::backlog, %s, '200 ms') RETURNING n"""


@pytest.fixture
def db(request, engine, new_cluster):
    """On each engine, in a server of its own with a small buffer."""
    db = Database.create(new_cluster(**{"pulsar.buffer_size": "1MB"}))
    if engine == "broker":
        broker = request.getfixturevalue("broker")
        db.connect(broker.url, broker.admin_url)
    db.sql(
        "CREATE TABLE done (arrival serial, n int, deliver_at timestamptz, taken_at timestamptz)"
    )
    return db


def subscribe(db, topic, kind="exclusive", **policies):
    create = "SELECT pulsar.create_subscription(%s, 's', %s, policies => %s)"
    db.sql(create, topic, kind, json.dumps(policies))
    columns = "_key text, _payload text, _deliver_at timestamptz"
    db.foreign_table("backlog", columns, topic=topic, subscription="s")


def publish(db, topic, first, last, delay="NULL", key="'k' || mod(n, 500)"):
    db.sql(
        f"""SELECT count(pulsar.publish(%s, n, {key},
                                        deliver_at => now() + ({delay})::interval))
            FROM generate_series(%s::int, %s::int) n""",
        topic,
        first,
        last,
    )


def shuffled(seconds):
    return f"interval '{seconds} s' + mod(n * 7919, 1000) * interval '1 ms'"


def take(db, most=10 * MANY):
    return db.column(TAKE, most)


def take_until(db, count, most=10 * MANY):
    def has_all():
        take(db, most)
        return db.value("SELECT count(*) FROM done") >= count

    poll(has_all)


def backlog(db):
    return db.value("SELECT backlog FROM pulsar.status WHERE subscription = 's'")


def stored(db):
    return db.value("SELECT count(*) FROM pulsar._scheduled")


def crash(db):
    db.cluster.crash()
    db.cluster.start()


def test_each_comes_once_when_due_across_a_crash(db, topic, engine, request):
    subscribe(db, topic)
    publish(db, topic, 1, MANY, "'1 day'")
    if engine == "embedded":  # it does not wait for a consumer
        poll(lambda: stored(db) == MANY)
    publish(db, topic, 0, 0)
    assert take(db) == [0]
    assert stored(db) == MANY
    poll(lambda: backlog(db) == MANY)
    assert db.value("SELECT backlog FROM pulsar.subscriptions(%s)", topic) == MANY
    assert db.sql("TABLE backlog") == []
    if engine == "broker":
        poll(lambda: request.getfixturevalue("broker").backlog(topic, "s") == 0)

    # These are more than the window takes at once, too.
    publish(db, topic, MANY + 1, 3 * MANY, shuffled(2))
    take_until(db, 200, most=100)
    crash(db)
    take_until(db, 300, most=100)
    db.kill_worker()
    take_until(db, 2 * MANY + 1)
    assert db.column("SELECT n FROM done ORDER BY n") == [0, *range(MANY + 1, 3 * MANY + 1)]
    assert db.sql("SELECT n FROM done WHERE taken_at < deliver_at") == []
    assert stored(db) == MANY
    poll(lambda: backlog(db) == MANY)
    assert db.warning() == ""

    # The next attachment will start past those that were consumed, and yet find a new one.
    first = "SELECT due_from = (SELECT min(due) FROM pulsar._scheduled) FROM pulsar._schedules"
    poll(lambda: db.value(first))
    publish(db, topic, -1, -1, "'1.5 s'")
    poll(lambda: stored(db) == MANY + 1)
    db.kill_worker()
    take_until(db, 2 * MANY + 2)


def test_stored_messages_are_read_deleted_retried_and_cancelled(db, topic):
    subscribe(db, topic, "failover", max_redeliveries=1, backoff="0 s")
    publish(db, topic, 1, MANY, "'1 day'")
    assert take(db) == []
    publish(db, topic, -5, -1, "'2 s'")
    poll(lambda: db.value("SELECT count(*) FROM backlog") == 5)
    assert db.value("SELECT oldest_age FROM pulsar.status WHERE subscription = 's'") is not None
    assert db.column("DELETE FROM backlog WHERE _payload = '-2' RETURNING _payload") == ["-2"]

    fail = """SELECT value, redelivery_count, pulsar.nack(receipt)
              FROM pulsar.receive(%s, 's', 1, '1 min')"""
    assert [db.sql(fail, topic)[0][:2] for _ in range(2)] == [(-5, 0), (-5, 1)]
    assert take(db) == [-4, -3, -1]
    assert db.column("SELECT (message).value FROM pulsar.dead_letters") == [-5]

    listed = "SELECT value FROM pulsar.scheduled(%s, key => 'k7')"
    cancel = "SELECT pulsar.cancel_scheduled(%s, key => 'k7')"
    with db.connection.transaction(force_rollback=True):
        assert db.value(cancel, topic) == 4
        assert db.column(listed, topic) == []
    assert db.column(listed, topic) == [7, 507, 1007, 1507]
    by_id = """SELECT pulsar.cancel_scheduled(topic, message_id => message_id)
               FROM pulsar.scheduled(%s, key => 'k7') WHERE value = '507'"""
    assert db.value(by_id, topic) == 1
    db.cluster.restart()
    assert db.value(cancel, topic) == 3
    assert db.value("SELECT count(*) FROM pulsar.scheduled(%s)", topic) == stored(db) == MANY - 4


@pytest.mark.parametrize("engine", ["embedded"], indirect=True)
def test_a_cancellation_that_rolls_back_holds_up_nothing(db, topic):
    """One partition of 250 may have 1,000 separate leases."""
    cancel = "SELECT pulsar.cancel_scheduled(%s, key => %s)"
    db.sql("SELECT pulsar.create_topic(%s, 250)", topic)
    subscribe(db, topic)
    publish(db, topic, 1, MANY, "'1 day'", key="'key'")
    poll(lambda: stored(db) == MANY)
    with db.connection.transaction(force_rollback=True):
        assert db.value(cancel, topic, "key") == MANY
    publish(db, topic, 0, 0, key="'key'")
    assert take(db) == [0]

    # This one falls due meanwhile.
    publish(db, topic, -1, -1, "'3 s'", key="'key'")
    poll(lambda: stored(db) == MANY + 1)
    due = db.value("SELECT min(due) FROM pulsar._scheduled")
    with db.connection.transaction(force_rollback=True):
        assert db.value(cancel, topic, "key") >= MANY
        poll(lambda: db.value("SELECT extract(epoch FROM clock_timestamp()) * 1000") > due + 200)
    take_until(db, 2)
    assert db.column("SELECT n FROM done ORDER BY n") == [-1, 0]


@pytest.mark.parametrize("engine", ["embedded"], indirect=True)
def test_a_message_whose_id_is_beyond_the_cursor_is_cancelled(db, topic):
    """So it can be with those that have come from another cluster."""
    subscribe(db, topic)
    publish(db, topic, 1, MANY, "'1 day'")
    poll(lambda: stored(db) == MANY)
    db.sql("UPDATE pulsar._scheduled SET entry = entry + 1000000000")
    assert db.value("SELECT pulsar.cancel_scheduled(%s, key => 'k7')", topic) == 4
    assert stored(db) == MANY - 4


@pytest.mark.parametrize("engine", ["broker"], indirect=True)
@pytest.mark.parametrize("partitions", [0, 2])
def test_stored_messages_outlive_their_topic(db, topic, broker, partitions):
    """The new topic has no partitions, and its version 0 is another schema."""

    def create_schema(*names):
        fields = [{"name": name, "type": "string"} for name in names]
        schema = json.dumps({"type": "record", "name": "r", "fields": fields})
        db.sql("SELECT pulsar.create_schema(%s, 'avro', %s)", topic, schema)

    db.create_topic(topic, partitions)
    create_schema("a", "b")
    db.foreign_table("t", "a text, b text", topic=topic, subscription="s", format="avro")
    columns = "a text, b text, _deliver_at timestamptz"
    db.foreign_table("source", columns, topic=topic, format="avro")
    db.sql(f"INSERT INTO source SELECT 'a', 'b', now() + '1 day' FROM generate_series(1, {MANY})")
    consume = f"SELECT * FROM pulsar.consume(NULL::t, {MANY})"
    poll(lambda: db.sql(consume) or stored(db) == MANY)
    poll(lambda: broker.backlog(topic) == 0)
    db.sql("UPDATE pulsar._scheduled SET due = 1; UPDATE pulsar._schedules SET due_from = 1")

    db.cluster.stop()
    broker.rest("DELETE", f"{rest_name(topic)}{'/partitions' if partitions else ''}?force=true")
    broker.create_topic(topic)
    db.cluster.start()
    create_schema("b", "a")
    assert db.sql(consume) == [("a", "b")] * MANY
    assert stored(db) == 0
    db.sql("SELECT pulsar.drop_subscription(%s, 's')", topic)
    assert db.sql("TABLE pulsar._schedule_schemas") == []


def test_seek_neither_repeats_nor_loses_them(db, topic, engine):
    subscribe(db, topic)
    publish(db, topic, 1, MANY, "'1 day'")
    assert take(db) == []
    if engine == "embedded":
        db.set_policies(topic, retention_time=0, retention_size=0)
        poll(lambda: db.value("SELECT count(*) FROM pulsar._entries") == 0)
    count = "SELECT count(*), count(DISTINCT value) FROM pulsar.scheduled(%s)"
    db.sql("SELECT pulsar.seek(%s, 's', '-infinity')", topic)
    assert db.sql(count, topic) == [(MANY, MANY)]
    assert take(db) == []
    assert stored(db) == MANY
    if engine == "embedded":
        middle = "SELECT message_id FROM pulsar.scheduled(%s) WHERE value = '1001'"
        db.sql("SELECT pulsar.seek(%s, 's', message_id => %s)", topic, db.value(middle, topic))
        left = "SELECT min(value::int), count(*) FROM pulsar.scheduled(%s)"
        assert db.sql(left, topic) == [(1001, MANY - 1000)]
    db.sql("SELECT pulsar.seek(%s, 's', 'infinity')", topic)
    assert db.sql(count, topic) == [(0, 0)]

    publish(db, topic, 1, MANY, "'1 day'")
    assert take(db) == []
    db.sql("SELECT pulsar.drop_subscription(%s, 's')", topic)
    assert stored(db) == 0


@pytest.mark.parametrize("engine", ["embedded"], indirect=True)
def test_attaching_skips_what_was_consumed_behind_a_delayed_message(db, topic):
    subscribe(db, topic)
    db.set_policies(topic, batching="off")
    publish(db, topic, 0, 0, "'1 day'")
    publish(db, topic, 1, 10 * MANY)
    take_until(db, 10 * MANY)
    fetched = "SELECT idx_tup_fetch FROM pg_stat_all_tables WHERE relname = '_entries'"
    db.cluster.restart()
    before = db.value(fetched)
    publish(db, topic, -1, -1)
    assert take(db) == [-1]
    assert db.column("SELECT value FROM pulsar.scheduled(%s)", topic) == [0]
    db.cluster.restart()
    assert db.value(fetched) - before < 2 * MANY


@pytest.mark.parametrize("engine", ["broker"], indirect=True)
def test_gaps_that_a_brokers_delays_leave_are_bounded_and_remembered(db, topic, broker):
    """Every other message stays with the broker, and one partition of 20 may have 200 gaps."""
    db.sql("SELECT pulsar.create_topic(%s, 20)", topic)
    subscribe(db, topic, "shared")
    publish(db, topic, 1, MANY, "CASE mod(n, 2) WHEN 0 THEN '1 day' ELSE '1 s' END", key="'key'")
    take_until(db, MANY // 2)
    poll(lambda: db.value("SELECT sum(length(ranges)) FROM pulsar._cursors") < 40 * 250)
    poll(lambda: broker.backlog(topic) == MANY // 2)

    # The broker forgets every acknowledgement.
    crash(db)
    broker.rest("POST", f"{rest_name(topic)}/subscription/s/resetcursor/1")
    assert broker.backlog(topic) == MANY
    assert db.sql("TABLE backlog") == []
    poll(lambda: take(db) != [] or broker.backlog(topic) == MANY // 2)
    assert db.column("SELECT n FROM done ORDER BY n") == list(range(1, MANY, 2))
    assert db.value("SELECT pulsar.cancel_scheduled(%s, key => 'key')", topic) == MANY // 2
    poll(lambda: db.sql("TABLE pulsar._cursor_bitmaps") == [])
    poll(lambda: broker.backlog(topic) == 0)


@pytest.mark.parametrize("engine", ["broker"], indirect=True)
def test_a_call_returns_though_a_broker_keeps_releasing_messages(db, topic):
    subscribe(db, topic, "shared")
    publish(db, topic, 1, MANY, "n * interval '25 ms'")
    publish(db, topic, 0, 0, "'1 day'")
    assert len(poll(lambda: take(db))) < MANY - 1


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["broker"], indirect=True)
def test_a_call_returns_though_a_broker_releases_every_message_late(db, topic, broker):
    held = defaultdict(deque)

    def deliver_late(data, onward, back):
        waiting = held[onward.__self__]
        if kind_of(data) == DELIVERY:
            after_last = waiting[-1][0] + 0.05 if waiting else 0
            waiting.append((max(time.monotonic() + 2.5, after_last), data))
        else:
            onward(data)
        while waiting and waiting[0][0] < time.monotonic():
            onward(waiting.popleft()[1])

    with relay(broker.service_port, deliver_late) as url:
        db.connect(url, broker.admin_url)
        subscribe(db, topic, "shared")
        publish(db, topic, 1, MANY, "n * interval '50 ms'")
        poll(lambda: take(db))
        publish(db, topic, -1, -1)
        poll(lambda: -1 in take(db))
        publish(db, topic, 0, 0, "'1 day'")
        assert len(take(db)) < MANY // 4
