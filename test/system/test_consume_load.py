"""Many consumers, large backlogs, and leases across processes and their faults."""

import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from kit.database import Database
from kit.memory import shared_segments
from kit.polling import poll
from kit.pooler import pooler
from kit.session import Session

Stale = psycopg.errors.ObjectNotInPrerequisiteState
MB = 1 << 20
RECEIVE = "SELECT value, receipt, redelivery_count FROM pulsar.receive(%s, 's', %s, '1 min', %s)"


@pytest.fixture
def with_buffer(request, engine, new_cluster):
    """with_buffer(bytes) is a database on each engine, in a server of its own."""

    def with_buffer(size):
        settings = {"pulsar.buffer_size": f"{size}B", "dynamic_shared_memory_type": "mmap"}
        db = Database.create(new_cluster(**settings))
        if engine == "broker":
            broker = request.getfixturevalue("broker")
            db.connect(broker.url, broker.admin_url)
        return db

    return with_buffer


def subscribe(db, topic, kind, **policies):
    create = "SELECT pulsar.create_subscription(%s, 's', %s, policies => %s)"
    db.sql(create, topic, kind, json.dumps(policies))
    db.foreign_table("backlog", "_key text, _payload text", topic=topic, subscription="s")


def publish(db, topic, count, key="NULL", delay="NULL"):
    db.sql(
        f"""SELECT count(pulsar.publish(%s, n, ({key})::text,
                                        deliver_at => now() + ({delay})::interval))
            FROM generate_series(1, %s) n""",
        topic,
        count,
    )


def receive(db, topic, most=1, lease="1 day"):
    return db.sql(RECEIVE, topic, most, lease)


def consume_together(db, count, batch, meanwhile=lambda: None):
    """Eight consumers, who roll back now and then, fill `done`. Gives the sizes of their calls."""
    db.sql("CREATE UNLOGGED TABLE done (arrival serial, key text, n int)")
    take = """INSERT INTO done (key, n)
              SELECT _key, _payload::int FROM pulsar.consume(NULL::backlog, %s, '20 ms')"""
    sizes = []

    def consume(seed):
        connection, dice = db.session().connection, random.Random(seed)
        while sum(sizes) < count and not any(job.done() for job in jobs):
            with suppress(psycopg.errors.ObjectInUse), connection.transaction():
                taken = connection.execute(take, [batch]).rowcount
                if dice.random() < 0.05:
                    raise psycopg.Rollback
                sizes.append(taken)

    jobs = []
    with ThreadPoolExecutor(8) as pool:
        jobs += (pool.submit(consume, seed) for seed in range(8))
        meanwhile()
    for job in jobs:
        job.result()
    assert db.sql("SELECT count(*), count(DISTINCT n) FROM done") == [(count, count)]
    return sizes


def out_of_order(db):
    return db.value("""SELECT count(*) FILTER (WHERE n < previous) FROM
        (SELECT n, lag(n) OVER (PARTITION BY key ORDER BY arrival) AS previous FROM done) pairs""")


def test_hot_key(engine_db, topic):
    db, count, batch = engine_db, 1_000_000, 1000
    subscribe(db, topic, "key_shared")
    db.set_policies(topic, batching="ordered")  # so that the hot key is in every batch
    publish(db, topic, count, "CASE WHEN mod(n, 10) = 0 THEN 0 ELSE mod(n, 100003) END")
    assert max(consume_together(db, count, batch)) == batch
    assert out_of_order(db) == 0


def test_held_key_starves_no_other(db, topic):
    """Its messages alone are more than the buffer holds."""
    subscribe(db, topic, "key_shared")
    db.set_policies(topic, compression="none")
    db.sql(
        "SELECT pulsar.publish(%s, repeat('x', 999), 'hot') FROM generate_series(1, 50000)", topic
    )
    db.sql("SELECT pulsar.publish(%s, 1, 'cold')", topic)
    receive(db, topic)
    assert db.column("SELECT _key FROM pulsar.consume(NULL::backlog)") == ["cold"]


@pytest.mark.parametrize("kind", ["exclusive", "failover", "shared", "key_shared"])
def test_once_and_in_order_while_the_worker_is_killed(engine_db, topic, kind):
    db, count = engine_db, 20_000
    db.sql("SELECT pulsar.create_topic(%s, 3)", topic)
    subscribe(db, topic, kind)
    db.set_policies(topic, batch_max_messages=70)
    publish(db, topic, count, "mod(n, 101)")

    def kill_in_mid_stream():
        poll(lambda: db.value("SELECT EXISTS (TABLE done)"))
        db.kill_worker()

    consume_together(db, count, 30, kill_in_mid_stream)
    assert kind == "shared" or out_of_order(db) == 0


@pytest.mark.parametrize(
    ("engine", "buffer", "count"), [("embedded", 4 * MB, 100_000), ("broker", 24 * MB, 5000)]
)
def test_delayed_messages_hold_up_no_other(with_buffer, buffer, count, topic):
    """The last to arrive falls due first. Neither buffer has room for them all."""
    db = with_buffer(buffer)
    subscribe(db, topic, "exclusive")
    publish(db, topic, count + 1, delay=f"CASE WHEN n <= {count} THEN '1 day' END")
    db.flush()
    take = "SELECT _payload FROM pulsar.consume(NULL::backlog, wait => '1 min')"
    assert db.column(take) == [str(count + 1)]

    publish(db, topic, 1, delay="'1 s'")
    assert db.column(take) == ["1"]
    assert 0 < shared_segments(db.cluster) < buffer + 3 * MB  # the server has some of its own


def test_status_warns_at_the_limit_on_gaps(db, topic):
    """One partition of so many may have 1000 separate leases."""
    db.sql("SELECT pulsar.create_topic(%s, 250)", topic)
    subscribe(db, topic, "shared")
    publish(db, topic, 2100, "'key'")
    assert 990 < len(receive(db, topic, 5000)) <= 1000
    assert "older messages" in db.value(
        "SELECT warning FROM pulsar.status WHERE subscription = 's'"
    )


@pytest.mark.parametrize(
    ("engine", "kind"),
    [("embedded", "shared"), ("embedded", "key_shared"), ("broker", "key_shared")],
)
def test_every_kind_of_failure_in_a_small_buffer(with_buffer, topic, kind):
    """Each message ends up applied once or as one dead letter, and each key stays in order."""
    db, count = with_buffer(MB // 8), 1500
    subscribe(db, topic, kind, backoff="1 ms", max_backoff="5 ms", max_redeliveries=1000)
    db.set_policies(topic, batch_max_messages=3)
    publish(db, topic, count, "mod(n, 97)")
    db.sql("CREATE TABLE done (arrival serial, key text, n int)")
    finished = "SELECT (SELECT count(*) FROM done) + (SELECT count(*) FROM pulsar.dead_letters)"
    apply = "INSERT INTO done (key, n) SELECT mod(%s, 97), %s FROM pulsar.ack(%s)"
    take = """INSERT INTO done (key, n)
              SELECT _key, _payload::int FROM pulsar.consume(NULL::backlog, %s)"""

    def act(session, dice):
        if dice.random() < 0.5:
            session.sql("BEGIN")
            session.sql(take, dice.choice([1, 30, 900]))
            session.sql("SAVEPOINT s")
            session.sql(take, 900)
            session.sql(dice.choice(["ROLLBACK TO s; COMMIT", "ROLLBACK", "ROLLBACK"]))
            return
        fate = dice.choice(["ack", "nack", "bury", "forget"])
        lease = "5 ms" if fate == "forget" else "1 day"
        query = "SELECT value, receipt FROM pulsar.receive(%s, 's', 20, lease => %s)"
        rows = session.sql(query, topic, lease)
        session.sql("BEGIN")
        for n, receipt in rows:
            if fate == "ack":
                session.sql(apply, n, n, receipt)
            elif fate != "forget":
                session.sql("SELECT pulsar.nack(%s, dead_letter => %s)", receipt, fate == "bury")
        session.sql("COMMIT")

    def work(seed):
        session, dice = db.session(), random.Random(seed)
        poll(
            lambda: any(act(session, dice) or session.value(finished) >= count for _ in range(500))
        )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    dead = db.column("SELECT (message).value FROM pulsar.dead_letters")
    assert sorted(db.column("SELECT n FROM done") + dead) == list(range(1, count + 1))
    assert kind == "shared" or out_of_order(db) == 0

    db.sql("SELECT pulsar.replay_dead_letter(id) FROM pulsar.dead_letters")
    assert sorted(
        db.column("SELECT _payload::int FROM pulsar.consume(NULL::backlog, 9999)")
    ) == sorted(dead)


def test_receive_and_ack_through_a_pooler(engine_db, topic):
    db = engine_db
    subscribe(db, topic, "exclusive")
    publish(db, topic, 2)
    with pooler(db.cluster, db.name) as dsn:
        client, other = Session(dsn), Session(dsn)
        receiver, receipt = client.sql(
            "SELECT pg_backend_pid(), receipt FROM pulsar.receive(%s, 's')", topic
        )[0]
        assert other.value("BEGIN; SELECT pg_backend_pid()") == receiver
        client.sql("SELECT pulsar.extend_lease(%s, '1 day')", receipt)
        client.sql("SELECT pulsar.ack(%s)", receipt)
        assert client.value("SELECT pg_backend_pid()") != receiver
        assert client.column("SELECT _payload FROM pulsar.consume(NULL::backlog)") == ["2"]
        client.close()
        other.close()


def test_leases_outlive_the_worker_but_not_the_server(engine_db, topic):
    db = engine_db
    subscribe(db, topic, "key_shared", backoff=0)
    publish(db, topic, 5, "n")
    one, two, three = (receipt for _, receipt, _ in receive(db, topic, 3))
    db.kill_worker()

    db.sql("SELECT pulsar.ack(%s), pulsar.nack(%s)", one, two)
    assert [(value, count) for value, _, count in receive(db, topic, 2)] == [(2, 1), (4, 0)]
    db.cluster.crash()
    db.cluster.start()

    assert [(value, count) for value, _, count in receive(db, topic, 2)] == [(2, 1), (3, 0)]
    with pytest.raises(Stale, match="restarted"):
        db.sql("SELECT pulsar.ack(%s)", three)
    assert db.column("SELECT _payload FROM backlog") == ["2", "3", "4", "5"]


def test_receipt_of_another_database(db, topic):
    other = Database.create(db.cluster)
    for each in db, other:
        subscribe(each, topic, "shared")
        publish(each, topic, 1)
    [(_, receipt, _)] = receive(other, topic)
    receive(db, topic)
    other.drop()
    with pytest.raises(Stale, match="another database"):
        db.sql("SELECT pulsar.ack(%s)", receipt)
    assert db.column("SELECT _payload FROM backlog") == ["1"]


def test_dead_letter_waits_for_a_locked_table(db, topic):
    """It is a replay, so that its message comes from that very table."""
    bury = "SELECT pulsar.nack(receipt, dead_letter => true) FROM pulsar.receive(%s, 's')"
    subscribe(db, topic, "shared")
    publish(db, topic, 1)
    db.sql(bury, topic)
    db.sql("SELECT pulsar.replay_dead_letter(id) FROM pulsar.dead_letters")

    locker = db.session()
    locker.sql("BEGIN; LOCK pulsar._dead_letters IN SHARE MODE")
    db.sql(bury, topic)
    assert db.value("SELECT state FROM pulsar.status WHERE kind = 'subscription'") != "ok"
    locker.sql("COMMIT")
    assert poll(lambda: db.column("SELECT (message).value FROM pulsar.dead_letters")) == [1]


def test_standby_reads_and_cannot_consume(new_cluster, topic):
    db = Database.create(new_cluster())
    subscribe(db, topic, "shared")
    publish(db, topic, 2)
    db.sql("SELECT pulsar.consume(NULL::backlog, 1)")
    [(_, receipt, _)] = receive(db, topic)
    standby = Database(new_cluster(standby_of=db.cluster), db.name)

    for query, *values in [
        ("SELECT pulsar.consume(NULL::backlog)",),
        ("DELETE FROM backlog",),
        ("SELECT pulsar.receive(%s, 's')", topic),
        ("SELECT pulsar.seek(%s, 's', now())", topic),
        ("SELECT pulsar.ack(%s)", receipt),
        ("SELECT pulsar.nack(%s)", receipt),
    ]:
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            standby.sql(query, *values)
    assert standby.column("SELECT value FROM pulsar.read(%s, 's')", topic) == [2]


def consume_without_data(db, topic, partitions, count):
    """No entry fits a buffer of 64 kB, so the backend reads each, from the partitions in turn."""
    db.sql("SELECT pulsar.create_topic(%s, %s)", topic, partitions)
    db.set_policies(topic, batching="off", compression="none")
    subscribe(db, topic, "exclusive")
    db.sql(
        """SELECT count(pulsar.publish(%s, rpad(n::text, 70000), n::text))
           FROM generate_series(1, %s) n""",
        topic,
        count,
    )
    db.flush()
    taken = db.column("SELECT _payload::int FROM pulsar.consume(NULL::backlog, %s)", count)
    assert sorted(taken) == list(range(1, count + 1))


@pytest.mark.parametrize("engine", ["broker"])
def test_backend_reads_each_partition_with_one_reader(with_buffer, broker, topic):
    db = with_buffer(64 * 1024)
    consume_without_data(db, topic, 3, 90)
    pid = db.value("SELECT pg_backend_pid()")
    opened = re.findall(
        rf"Created subscription on topic \S+/{topic}-partition-(\d) / pg-{pid}-",
        (broker.directory / "log").read_text(),
    )
    assert sorted(opened) == ["0", "1", "2"]
    poll(lambda: all(list(each["subscriptions"]) == ["s"] for each in broker.stats(topic)))


@pytest.mark.parametrize("engine", ["embedded"])
def test_backend_reads_more_partitions_than_it_keeps_readers_for(with_buffer, topic):
    consume_without_data(with_buffer(64 * 1024), topic, 80, 400)
