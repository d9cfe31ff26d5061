"""Streams across dumps and upgrades."""

import socket
from contextlib import ExitStack

import pytest

from kit.database import Database
from kit.polling import poll
from kit.streams import SHOP, assert_copied, messages, ops, stream


@pytest.mark.parametrize(("how", "root"), [("--jobs=4", "true"), ("sections", "false")])
def test_a_restore_sends_nothing_and_goes_on(db, topic, how, root):
    db.sql(SHOP)
    stream(db, topic, f"FOR TABLE orders, parts WITH (publish_via_partition_root = {root})")
    assert_copied(db, "orders", "parts")
    before = len(messages(db, topic))
    dump = db.cluster.directory.parent / f"{db.name}.dump"
    db.cluster.client("pg_dump", "-Fc", "-f", dump, db.dsn)
    restored = Database.create(db.cluster, extension=False)
    try:
        sections = [f"--section={name}" for name in ("pre-data", "data", "post-data")]
        for option in sections if how == "sections" else [how]:
            db.cluster.client("pg_restore", "-e", option, "-d", restored.dsn, dump)
        assert ops(restored, topic, before) == []

        restored.sql("ALTER TABLE orders RENAME total TO sum")
        restored.sql("ALTER TYPE state RENAME VALUE 'payed' TO 'paid'")
        restored.sql("INSERT INTO parts VALUES (2); ALTER TABLE parts DETACH PARTITION part")
        assert_copied(restored, "orders", "parts")
    finally:
        restored.drop()


@pytest.mark.parametrize("mode", ["successor", "copy"])
def test_a_quarantined_stream_waits_in_the_outbox(db, topic, mode):
    unsent = "SELECT properties->>'op' FROM pulsar.outbox"
    restored = Database.create(db.cluster, extension=False)
    with socket.socket() as first, socket.socket() as second, ExitStack() as cleanup:
        cleanup.callback(restored.drop)
        for deaf in first, second:
            deaf.bind(("127.0.0.1", 0))
        old, new = (f"pulsar://127.0.0.1:{deaf.getsockname()[1]}" for deaf in (first, second))
        db.sql("CREATE SERVER far FOREIGN DATA WRAPPER pulsar OPTIONS (url %s)", old)
        db.sql("SET client_min_messages = error; CREATE PUBLICATION p FOR ALL TABLES")
        db.sql("SELECT pulsar.create_stream('p', %s, server => 'far')", topic)
        db.restore_into(restored)

        restored.sql("CREATE TABLE t (n int); INSERT INTO t VALUES (1)")
        state = "SELECT state FROM pulsar.status WHERE kind = 'publish'"
        assert restored.column(state) == ["quarantined"]
        restored.sql("ALTER SERVER far OPTIONS (SET url %s)", new)
        restored.sql("SELECT pulsar.adopt(%s)", mode)
        restored.sql("INSERT INTO t VALUES (2)")
        kept = ["start", "commit", "schema", "c"] if mode == "successor" else []
        assert restored.column(unsent) == [*kept, "commit", "c", "commit"]


def test_a_restored_backfill_starts_again(db, topic):
    db.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 10)")
    holder = db.session()
    holder.sql("BEGIN; SELECT FROM t WHERE id = 6 FOR UPDATE")
    stream(db, topic)
    poll(
        lambda: db.sql("SELECT 1 FROM pulsar.status WHERE kind = 'backfill' AND state = 'retrying'")
    )
    restored = Database.create(db.cluster, extension=False)
    try:
        db.restore_into(restored, jobs=2)
        assert_copied(restored, "t")
    finally:
        restored.drop()


def test_a_schema_only_dump_has_no_stream(db, topic):
    db.sql(SHOP)
    stream(db, topic)
    dump = db.cluster.directory.parent / f"{db.name}.dump"
    db.cluster.client("pg_dump", "-Fc", "--schema-only", "-f", dump, db.dsn)
    restored = Database.create(db.cluster, extension=False)
    try:
        db.cluster.client("pg_restore", "-e", "-d", restored.dsn, dump)
        restored.sql("INSERT INTO orders VALUES (1); TRUNCATE parts")
        assert restored.sql("TABLE pulsar.streams") == restored.sql("TABLE pulsar.outbox") == []

        restored.sql("SELECT pulsar.create_stream('p', %s); INSERT INTO parts VALUES (1)", topic)
        assert [op for op in ops(restored, topic) if op in "cr"] == ["c", "r"]
    finally:
        restored.drop()


def test_a_plain_role_restores_a_dump_into_a_streamed_schema(db, topic):
    role = f"{db.name}_owner"
    db.sql(f"CREATE ROLE {role}; GRANT ALL ON SCHEMA public TO {role}")
    db.sql(f"SET ROLE {role}; {SHOP}; RESET ROLE")
    stream(db, topic)
    dump = db.cluster.directory.parent / f"{db.name}.dump"
    db.cluster.client("pg_dump", "-Fc", "-t", "public.orders", "-f", dump, db.dsn)
    db.sql("UPDATE orders SET total = 0; ALTER TABLE orders ADD later int")
    db.cluster.client("pg_restore", "-e", "--clean", "--role", role, "-d", db.dsn, dump)
    db.sql("INSERT INTO orders VALUES (2, 20)")
    assert_copied(db, "orders")
    assert db.column("SELECT total FROM copy.orders ORDER BY id") == [10, 20]


def test_a_whole_dump_cleans_its_database(db, topic):
    db.sql(SHOP)
    db.sql("SET client_min_messages = error; CREATE PUBLICATION p FOR ALL TABLES")
    db.sql("DROP TABLE parts; SELECT pulsar.create_stream('p', %s)", topic)
    db.flush()
    dump = db.cluster.directory.parent / f"{db.name}.dump"
    db.cluster.client("pg_dump", "-Fc", "-f", dump, db.dsn)
    db.cluster.client("pg_restore", "-e", "--clean", "-d", db.dsn, dump)
    db.close()
    db.sql("DELETE FROM orders")
    assert ops(db, topic) == ["start", "schema", "backfill", "r", "backfilled", "d"]


@pytest.mark.slow
def test_pg_upgrade(new_cluster, topic):
    old, new = (new_cluster(shared_preload_libraries="pulsar") for _ in range(2))
    db = Database.create(old)
    db.sql(SHOP)
    stream(db, topic)
    assert_copied(db, "orders")
    old.stop()
    new.stop()
    new.upgrade_from(old)
    new.start()

    db = Database(new, db.name)
    db.sql(
        "ALTER TABLE orders RENAME total TO sum; ALTER TYPE state RENAME VALUE 'payed' TO 'paid'"
    )
    db.sql("TRUNCATE parts; CREATE TABLE more AS SELECT 1 AS n")
    assert_copied(db, "orders", "parts", "more")
