"""A stream's DDL beside other sessions."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from kit.polling import poll
from kit.streams import SHOP, assert_copied, ops, stream, waiting


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            "INSERT INTO orders VALUES (2, 0, 'payed')",
            "ALTER TYPE state RENAME VALUE 'payed' TO 'paid'",
        ),
        (
            "CREATE TABLE more AS SELECT 'payed'::state",
            "ALTER TYPE state RENAME VALUE 'payed' TO 'paid'",
        ),
        ("ALTER TYPE state RENAME VALUE 'payed' TO 'paid'", "CREATE TABLE more (state state)"),
        ("INSERT INTO part VALUES (2)", "ALTER TABLE parts RENAME TO whole"),
        ("CREATE TABLE more AS SELECT 1 AS n", "SELECT pulsar.backfill(NULL, 'TOPIC')"),
    ],
)
def test_ddl_waits_for_what_it_must_follow(db, topic, first, second):
    db.sql(SHOP)
    stream(db, topic, "FOR TABLES IN SCHEMA public WITH (publish_via_partition_root)")
    db.flush()
    other = db.session()
    other.sql(f"BEGIN; {first}")
    with waiting(db, second.replace("TOPIC", topic)):
        other.sql("COMMIT")
    assert_copied(db, *db.column("SELECT unnest(tables)::text FROM pulsar.streams"))


def test_a_composite_type_is_altered_beside_a_writer(db, topic):
    db.sql("CREATE TYPE place AS (street text); CREATE TABLE t (place place)")
    stream(db, topic)
    writer = db.session()
    writer.sql("BEGIN; LOCK t IN ROW EXCLUSIVE MODE")
    with waiting(db, "ALTER TYPE place ADD ATTRIBUTE town text"):
        writer.sql("INSERT INTO t VALUES ('(Main)'); COMMIT")
    assert_copied(db, "t")


def test_a_new_stream_has_the_table_that_was_being_created(db, topic):
    db.sql("SET client_min_messages = error; CREATE PUBLICATION p FOR ALL TABLES")
    other = db.session()
    other.sql("BEGIN; CREATE TABLE late AS SELECT 1 AS n")
    with waiting(db, f"SELECT pulsar.create_stream('p', '{topic}')"):
        other.sql("COMMIT")
    assert db.value("SELECT tables::text FROM pulsar.streams") == "{late}"


def test_a_stream_is_created_after_ddl_beside_another_migration(db, topic):
    db.sql(SHOP)
    db.create_topic(topic)
    db.sql("SET client_min_messages = error; CREATE PUBLICATION p FOR TABLES IN SCHEMA public")
    db.sql("""SELECT pulsar.create_mirror('copy', %s, '{"schema": "copy"}')""", topic)
    db.sql("CREATE SCHEMA more; CREATE TABLE more.unsent (n int)")
    other = db.session()
    other.sql("BEGIN; CREATE TABLE late AS SELECT 1 AS n")
    db.sql("BEGIN; CREATE TABLE own AS SELECT 2 AS n; ALTER TABLE more.unsent ADD a int")
    with ThreadPoolExecutor() as pool:
        done = pool.submit(other.sql, "ALTER TABLE more.unsent ADD b int; COMMIT")
        poll(lambda: db.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        db.sql("SELECT pulsar.create_stream('p', %s)", topic)
        db.sql("COMMIT")
        done.result()
    db.sql("INSERT INTO late VALUES (3)")
    assert_copied(db, "orders", "late", "own")


def test_two_migrations_each_create_a_stream(db, topic):
    sessions = {"a": db, "b": db.session()}
    for name, session in sessions.items():
        session.sql(f"SET client_min_messages = error; BEGIN; CREATE TABLE {name} (n int)")
        session.sql(f"CREATE PUBLICATION {name} FOR ALL TABLES")
    db.sql("SELECT pulsar.create_stream('a', %s)", topic)
    with ThreadPoolExecutor() as pool:
        create = f"SELECT pulsar.create_stream('b', '{topic}-b'); COMMIT"
        done = pool.submit(sessions["b"].sql, create)
        poll(lambda: db.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        db.sql("COMMIT")
        done.result()
    assert db.column("SELECT tables::text FROM pulsar.streams") == ["{a,b}", "{a,b}"]


def test_a_migration_adds_a_table_beside_one_that_has_created_another(db, topic):
    db.sql("CREATE TABLE old (n int)")
    stream(db, topic, "FOR TABLE old")
    other = db.session()
    other.sql("BEGIN; CREATE TABLE b AS SELECT 2 AS n")
    db.sql("SET lock_timeout = '10 s'")
    db.sql("CREATE TABLE a AS SELECT 1 AS n; ALTER PUBLICATION p ADD TABLE a")
    db.sql("ALTER PUBLICATION p DROP TABLE old")
    other.sql("ALTER PUBLICATION p ADD TABLE b; COMMIT")
    assert db.value("SELECT tables::text FROM pulsar.streams") == "{a,b}"
    assert_copied(db, "a", "b")


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT pulsar.backfill('old', 'TOPIC')",
        "SELECT pulsar.backfill(NULL, 'TOPIC')",
        "ALTER PUBLICATION p ADD TABLES IN SCHEMA more",
        "ALTER PUBLICATION p ADD TABLE more.child",
        "ALTER PUBLICATION p SET TABLES IN SCHEMA public, TABLE more.parent",
    ],
)
def test_a_migration_does_not_wait_for_an_unrelated_one(db, topic, statement):
    db.sql("CREATE TABLE old AS SELECT 0 AS n; CREATE SCHEMA more")
    db.sql("CREATE TABLE more.parent (n int); CREATE TABLE more.child () INHERITS (more.parent)")
    stream(db, topic)
    assert_copied(db)
    other = db.session()
    other.sql("BEGIN; CREATE TABLE b AS SELECT 2 AS n")
    db.sql("SET lock_timeout = '10 s'")
    db.sql(f"BEGIN; CREATE TABLE a AS SELECT 1 AS n; {statement.replace('TOPIC', topic)}")
    other.sql("COMMIT")
    db.sql("COMMIT")
    db.sql("INSERT INTO b VALUES (3)")
    assert_copied(db, "old", "a", "b")


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        ("TABLE more.old", "ADD TABLES IN SCHEMA public", "{more.old,more.other,a,b}"),
        ("TABLES IN SCHEMA public", "DROP TABLES IN SCHEMA CURRENT_SCHEMA", "{more.other}"),
        ("TABLES IN SCHEMA public", "SET TABLE more.old", "{more.old}"),
    ],
)
def test_a_schema_waits_for_a_migration_in_it(db, topic, before, change, after):
    db.sql("CREATE SCHEMA more; CREATE TABLE more.old (); CREATE TABLE more.other ()")
    db.sql("CREATE TABLE a (n int)")
    stream(db, topic, f"FOR {before}")
    other = db.session()
    other.sql("BEGIN; CREATE TABLE b (n int)")
    with waiting(db, f"CREATE TABLE more.new (); ALTER PUBLICATION p {change}"):
        other.sql("INSERT INTO a VALUES (1); ALTER PUBLICATION p ADD TABLE more.other; COMMIT")
    assert db.value("SELECT tables::text FROM pulsar.streams") == after


def test_a_child_waits_for_its_parents_new_name(db, topic):
    db.sql("CREATE TABLE parent (n int); CREATE TABLE child () INHERITS (parent)")
    stream(db, topic, "FOR TABLE ONLY parent")
    other = db.session()
    other.sql("BEGIN; ALTER TABLE parent RENAME TO elder")
    with waiting(db, "ALTER PUBLICATION p ADD TABLE child"):
        other.sql("COMMIT")
    db.sql("INSERT INTO child VALUES (1)")
    assert_copied(db, "elder", "child")


def test_an_option_reaches_the_stream_that_was_being_created(db, topic):
    db.sql(SHOP)
    stream(db, topic, "FOR TABLE parts")
    assert_copied(db)
    other = db.session()
    other.sql(f"BEGIN; SELECT pulsar.create_stream('p', '{topic}-second')")
    with waiting(db, "ALTER PUBLICATION p SET (publish_via_partition_root)"):
        other.sql("COMMIT")
    assert db.column("SELECT tables::text FROM pulsar.streams") == ["{parts}", "{parts}"]


@pytest.mark.parametrize("source", ["NULL", "'orders'"])
def test_a_backfill_does_not_revive_a_stream_that_was_being_dropped(db, topic, source):
    db.sql(SHOP)
    stream(db, topic)
    assert_copied(db)
    other = db.session()
    other.sql(f"BEGIN; SELECT pulsar.drop_stream('p', '{topic}')")
    with (
        pytest.raises(psycopg.errors.UndefinedObject),
        waiting(db, f"SELECT pulsar.backfill({source}, '{topic}')"),
    ):
        other.sql("COMMIT")
    assert db.value("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'orders'::regclass") == 0


def test_a_stream_is_replaced_in_one_transaction(db, topic):
    db.sql(SHOP)
    stream(db, topic)
    assert_copied(db)
    db.sql("BEGIN; INSERT INTO orders VALUES (2, 20)")
    db.sql("SELECT pulsar.drop_stream('p', %s)", topic)
    db.sql("DELETE FROM orders WHERE id = 1")
    db.sql("SELECT pulsar.create_stream('p', %s)", topic)
    db.sql("INSERT INTO orders VALUES (3, 30); COMMIT")
    assert_copied(db, "orders", "parts")


@pytest.mark.parametrize("isolation", ["REPEATABLE READ", "SERIALIZABLE"])
def test_an_old_snapshot_hides_nothing(db, topic, isolation):
    db.sql(SHOP)
    old = db.session()
    old.sql(f"BEGIN ISOLATION LEVEL {isolation}; SELECT")
    stream(db, topic)
    db.sql("ALTER TABLE orders ADD note text DEFAULT 'n'; INSERT INTO orders VALUES (2, 20)")
    old.sql("ALTER TABLE orders ALTER total TYPE numeric USING total / 4.0")
    old.sql("ALTER TABLE orders RENAME note TO remark; CREATE TABLE more AS SELECT 1 AS n")
    old.sql("SELECT pulsar.backfill('parts', %s); COMMIT", topic)
    assert_copied(db, "orders", "parts", "more")


def test_it_begins_beside_writers_that_lock_in_another_order(db, topic):
    db.sql("CREATE TABLE a (n int); CREATE TABLE b (n int); CREATE TABLE c (n int)")
    other = db.session()
    other.sql("BEGIN; INSERT INTO c VALUES (1)")
    db.sql("SET client_min_messages = error; CREATE PUBLICATION p FOR ALL TABLES")
    with waiting(db, f"SELECT pulsar.create_stream('p', '{topic}')"):
        other.sql("INSERT INTO b VALUES (1); INSERT INTO a VALUES (1); COMMIT")
    assert ops(db, topic).count("r") == 3


def test_a_command_locks_only_the_tables_that_it_changes(db, topic):
    db.sql(SHOP)
    stream(db, topic)
    assert_copied(db)
    holder = db.session()
    holder.sql("BEGIN; LOCK orders; LOCK part")
    db.sql("SET lock_timeout = '10 s'")
    db.sql("CREATE TABLE more (id int); ALTER TABLE more ADD n int; CREATE TYPE other AS ENUM ()")
    db.sql("ALTER TYPE other ADD VALUE 'a'; ALTER TABLE more RENAME TO most")
    holder.sql("COMMIT")
    assert_copied(db, "most")
