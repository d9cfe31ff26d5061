"""The library and the SQL objects of different versions."""

import pytest
from psycopg import errors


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
