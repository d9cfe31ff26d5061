"""Embedded topics are as durable as any other table."""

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
