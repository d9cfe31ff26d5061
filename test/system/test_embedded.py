"""Embedded topics are as durable as any other table."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from kit.database import Database
from kit.polling import poll


def half_consume(db, topic):
    db.create_topic(topic)
    db.foreign_table("log", "n int", topic=topic)
    db.foreign_table("backlog", "n int", topic=topic, subscription="s")
    db.sql("INSERT INTO log SELECT generate_series(1, 6)")
    assert db.column("SELECT n FROM pulsar.consume(NULL::backlog, 3)") == [1, 2, 3]


def test_select_on_a_standby(new_cluster, topic):
    primary = Database.create(new_cluster())
    standby = Database(new_cluster(standby_of=primary.cluster), primary.name)
    half_consume(primary, topic)
    written = primary.value("SELECT pg_current_wal_flush_lsn()::text")
    poll(lambda: standby.value("SELECT pg_last_wal_replay_lsn() >= %s", written))

    assert standby.column("TABLE log") == [1, 2, 3, 4, 5, 6]
    assert standby.column("TABLE backlog") == [4, 5, 6]


@pytest.mark.parametrize("jobs", [1, 2])
def test_restored_dump_carries_on(db, new_cluster, topic, jobs):
    half_consume(db, topic)
    restored = Database.create(new_cluster(), extension=False)
    db.restore_into(restored, jobs)

    restored.sql("INSERT INTO log VALUES (7)")
    assert restored.column("TABLE log") == [1, 2, 3, 4, 5, 6, 7]
    assert restored.column("SELECT n FROM pulsar.consume(NULL::backlog)") == [4, 5, 6, 7]


def test_restored_outbox_precedes_new_messages(db, new_cluster, topic):
    """The new cluster's transaction ids and WAL positions are lower than the dump's."""
    db.sql("CREATE TABLE filler AS SELECT generate_series(1, 500000) n; DROP TABLE filler")
    db.sql("SELECT pulsar.create_tenant('later')")
    db.foreign_table("log", "n int", topic=f"later/ns/{topic}")
    db.sql("INSERT INTO log VALUES (1)")
    db.sql("INSERT INTO log VALUES (2)")
    restored = Database.create(new_cluster(), extension=False)
    db.restore_into(restored, jobs=2)

    restored.sql("INSERT INTO log VALUES (3)")
    restored.sql("SELECT pulsar.create_namespace('later/ns')")
    restored.flush()
    assert restored.column("TABLE log") == [1, 2, 3]


def test_worker_keeps_out_of_a_restore(db, topic):
    restorer = db.session()
    with restorer.connection.cursor() as cursor, cursor.copy("COPY pulsar._entries FROM STDIN"):
        pass
    db.foreign_table("log", "n int", topic=topic)
    db.sql("INSERT INTO log VALUES (1)")
    poll(lambda: "restored a dump" in db.last_error())

    restorer.close()
    db.flush()
    assert db.column("TABLE log") == [1]


def test_standby_refuses_to_publish_or_consume(new_cluster, topic):
    primary = Database.create(new_cluster())
    half_consume(primary, topic)
    standby = Database(new_cluster(standby_of=primary.cluster), primary.name)
    for query in (
        "INSERT INTO log VALUES (7)",
        "SELECT pulsar.publish('t', 'x')",
        "SELECT pulsar.consume(NULL::backlog)",
    ):
        with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
            standby.sql(query)

    standby.sql("SELECT pg_promote()")
    standby.sql("INSERT INTO log VALUES (7)")
    assert standby.column("SELECT n FROM pulsar.consume(NULL::backlog)") == [4, 5, 6, 7]


def test_waiting_consumer_wakes_on_arrival(engine_db, topic):
    db = engine_db
    db.create_topic(topic)
    db.foreign_table("backlog", "n int", topic=topic, subscription="s")
    waiter = db.session()
    pid = waiter.value("SELECT pg_backend_pid()")
    with ThreadPoolExecutor() as pool:
        taken = pool.submit(waiter.column, "SELECT n FROM pulsar.consume(NULL::backlog, 9, '1 h')")
        waiting = "SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = %s"
        poll(lambda: db.value(waiting, pid))
        db.sql("""SELECT pulsar.publish(%s, '{"n": 1}')""", topic)
        assert taken.result(60) == [1]


def test_full_disk_loses_nothing(new_cluster, topic):
    db = Database.create(new_cluster())
    db.create_topic(topic)
    db.foreign_table("log", "n int", topic=topic)
    entries = db.cluster.directory / db.value("SELECT pg_relation_filepath('pulsar._entries')")
    db.cluster.stop()
    saved = entries.rename(entries.with_name("saved"))
    entries.symlink_to("/dev/full")
    db.cluster.start()

    db.sql("INSERT INTO log VALUES (1), (2)")
    poll(lambda: "No space left on device" in db.last_error())
    assert db.value("SELECT backlog FROM pulsar.status WHERE kind = 'publish'") == 2
    with pytest.raises(psycopg.errors.DiskFull):
        db.sql("SELECT pulsar.flush('100 ms')")

    db.cluster.stop()
    saved.replace(entries)
    db.cluster.start()
    db.flush()
    assert db.column("TABLE log") == [1, 2]


def test_locked_table_delays_an_append(db, topic):
    db.create_topic(topic)
    db.foreign_table("log", "n int", topic=topic)
    locker = db.session()
    locker.sql("BEGIN; LOCK pulsar._entries IN SHARE MODE")
    db.sql("INSERT INTO log VALUES (1)")
    state = "SELECT state FROM pulsar.status WHERE kind = 'publish'"
    poll(lambda: db.value(state) == "retrying")

    locker.sql("COMMIT")
    assert db.column("TABLE log") == [1]
    assert db.value(state) == "ok"
