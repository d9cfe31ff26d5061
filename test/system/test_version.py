"""The library and the SQL objects of different versions."""

import pytest
from psycopg import errors

from kit import numbers
from kit.polling import poll


def set_version(db, version):
    """As an update script would, which also changes some function."""
    db.sql(
        f"UPDATE pg_extension SET extversion = '{version}' WHERE extname = 'pulsar';"
        " ALTER FUNCTION pulsar.ack COST 2"
    )


def test_library_refuses_another_version(db, topic):
    db.create_topic(topic)
    db.sql("SELECT pulsar.publish(%s, 'before')", topic)
    version = db.value("SELECT extversion FROM pg_extension WHERE extname = 'pulsar'")

    set_version(db, "99")
    for session in db, db.session():
        for call in "publish(%s, 'during')", "read(%s)", "receive(%s, 's')":
            with pytest.raises(errors.ObjectNotInPrerequisiteState, match="at version 99"):
                session.sql(f"SELECT pulsar.{call}", topic)

    set_version(db, version)
    db.sql("SELECT pulsar.publish(%s, 'after')", topic)
    db.flush()
    assert db.column("SELECT payload FROM pulsar.read(%s)", topic) == [b"before", b"after"]


# How to give each stored format a later version, and a query that reads it.
LATER_FORMATS = {
    "_outbox": ("data = set_byte(data, 0, 99)", "TABLE pulsar.outbox"),
    "_entries": ("version = 99", "TABLE log"),
    "_cursors": ("ranges = set_byte(ranges, 0, 99)", "SELECT pulsar.seek('{}', 's', '-infinity')"),
    "_dead_letters": ("version = 99", "TABLE pulsar.dead_letters"),
    "_schemas": ("data = set_byte(data, 0, 99)", "TABLE typed"),
}


@pytest.mark.parametrize("table", LATER_FORMATS)
def test_later_format_is_refused(db, topic, table):
    numbers.set_up(db, topic)
    db.foreign_table("typed", "n int", topic=f"{topic}-typed", format="avro")
    db.sql("INSERT INTO typed VALUES (1)")
    numbers.publish(db, 1, 3)
    db.sql("DELETE FROM backlog WHERE n = 2")
    db.sql("SELECT pulsar.nack(receipt, dead_letter => true) FROM pulsar.receive(%s, 's')", topic)
    poll(lambda: db.sql("TABLE pulsar.dead_letters"))
    db.flush()
    db.sql("SELECT pulsar.pause('held'); SELECT pulsar.publish('held', 'x')")

    change, query = LATER_FORMATS[table]
    db.sql(f"BEGIN; LOCK pulsar.{table}; UPDATE pulsar.{table} SET {change}; COMMIT")
    with pytest.raises(errors.DataCorrupted, match="unknown version"):
        db.session().sql(query.format(topic))
