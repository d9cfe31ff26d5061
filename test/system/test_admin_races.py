"""Admin functions against publishers, the worker and each other."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from kit.polling import poll


def await_blocked(db):
    poll(
        lambda: db.sql(
            "SELECT 1 FROM pg_stat_activity"
            " WHERE datname = current_database() AND wait_event_type = 'Lock'"
            " AND backend_type = 'client backend'"
        )
    )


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


def test_message_published_during_a_drop_refuses_it(db, topic):
    """The drop is held between counting the backlog and counting the outbox."""
    db.create_topic(topic)
    db.sql("""
        ALTER FUNCTION pulsar._discard RENAME TO _discard_now;
        CREATE FUNCTION pulsar._discard(server text, topic text, forget boolean) RETURNS bigint
        BEGIN ATOMIC
            SELECT pg_advisory_xact_lock(1);
            SELECT pulsar._discard_now(server, topic, forget);
        END;
        SELECT pg_advisory_lock(1)""")
    with ThreadPoolExecutor() as pool:
        drop = pool.submit(db.session().sql, "SELECT pulsar.drop_topic(%s)", topic)
        await_blocked(db)
        db.sql("SELECT pulsar.publish(%s, 1)", topic)
        with suppress(psycopg.OperationalError):
            db.sql("SELECT pulsar.flush('500 ms')")
        db.sql("SELECT pg_advisory_unlock(1)")
        with pytest.raises(psycopg.errors.ObjectNotInPrerequisiteState, match="has messages"):
            drop.result()
    assert db.column("SELECT value FROM pulsar.receive(%s, 's')", topic) == [1]
