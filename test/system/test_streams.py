"""Streams with unusual tables, large rows, shared types and backfills."""

import json
import re
from collections import Counter

import psycopg
import pytest

from kit.database import Database
from kit.host import ROOT
from kit.pipes import processes
from kit.polling import poll
from kit.streams import SHOP, assert_copied, messages, stream, writing


def test_the_quick_start_copies_a_database(broker, broker_db):
    lines = re.search(r"```pgsql\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1].splitlines()
    copy = Database.create(broker_db.cluster)
    try:
        copy.connect(broker.url, broker.admin_url)
        broker_db.sql(SHOP)
        for db, line in zip((broker_db, broker_db, copy), lines, strict=True):
            db.sql(line)
        broker_db.sql("ALTER TABLE orders RENAME total TO sum; INSERT INTO parts VALUES (2)")

        poll(lambda: copy.column("SELECT copy FROM pulsar.mirrors") == ["whole"])
        poll(lambda: copy.value("SELECT count(*) FROM parts") == 2)
        assert copy.sql("SELECT id, sum, state::text FROM orders") == [(1, 10, "payed")]
    finally:
        copy.drop()
        broker.delete_topics()


def test_a_table_that_explain_analyze_creates(db, topic):
    stream(db, topic)
    db.sql("BEGIN; EXPLAIN CREATE TABLE planned AS SELECT 1 AS n")
    db.sql("EXPLAIN ANALYZE CREATE TABLE a AS SELECT 1 AS n; EXPLAIN ANALYZE SELECT 1 AS n INTO b")
    assert db.value("SELECT tables::text FROM pulsar.streams") == "{a,b}"
    db.sql("COMMIT")

    # This session has not loaded the library.
    db.session().sql("EXPLAIN ANALYZE CREATE TABLE c AS SELECT 1 AS n; INSERT INTO c VALUES (2)")
    poll(lambda: db.value("SELECT tables::text FROM pulsar.streams") == "{a,b,c}")
    db.sql("INSERT INTO a VALUES (3); INSERT INTO c VALUES (3)")
    assert_copied(db, "a", "b", "c")


def test_a_new_expression_of_a_generated_column(db, topic):
    if db.value("SELECT current_setting('server_version_num')::int < 170000"):
        pytest.skip("SET EXPRESSION came with PostgreSQL 17")
    db.sql("""CREATE TABLE t (id int PRIMARY KEY, n int GENERATED ALWAYS AS (id * 2) STORED)
                PARTITION BY LIST (id);
              CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
              CREATE TABLE t2 PARTITION OF t DEFAULT;
              CREATE TABLE u (LIKE t INCLUDING ALL);
              INSERT INTO t VALUES (1), (2); INSERT INTO u VALUES (1), (2)""")
    db.create_topic(f"{topic}-u")
    db.sql("SELECT pulsar.publish_table('u', %s)", f"{topic}-u")
    stream(db, topic, "FOR TABLE t, u WITH (publish_via_partition_root)")
    for factor, table in enumerate(["t", "t2", "u"], 3):
        db.sql(f"ALTER TABLE {table} ALTER n SET EXPRESSION AS (id * {factor})")
        assert_copied(db, "t", "u")
    assert messages(db, f"{topic}-u") == [{"id": 1, "n": 5}, {"id": 2, "n": 10}]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["json", "avro"])
def test_a_row_above_the_limit_of_chunking(engine_db, topic, form):
    db = engine_db
    db.create_topic(topic)
    db.sql("""SET client_min_messages = error; SET default_toast_compression = lz4;
              CREATE TABLE t (id int PRIMARY KEY, v text); CREATE PUBLICATION p FOR TABLE t;
              INSERT INTO t VALUES (1, repeat('sixteen bytes: é', 8 * 1024 * 1024))""")
    db.sql("SELECT pulsar.create_stream('p', %s, %s)", topic, json.dumps({"format": form}))
    db.sql("""SELECT pulsar.create_mirror('copy', %s, '{"schema": "copy"}')""", topic)
    db.sql("INSERT INTO t SELECT 2, v FROM t")
    poll(lambda: db.value("SELECT to_regclass('copy.t')"))
    poll(lambda: db.value("SELECT count(*) FROM copy.t") == 2, timeout=300)
    sums = "SELECT id, md5(v) FROM {} ORDER BY 1"
    assert db.sql(sums.format("copy.t")) == db.sql(sums.format("t"))


@pytest.mark.slow
@pytest.mark.parametrize("form", ["json", "avro"])
def test_such_a_row_on_its_tables_topic(engine_db, topic, form):
    db = engine_db
    db.create_topic(f"{topic}-t")
    db.sql("""SET client_min_messages = error; SET default_toast_compression = lz4;
              CREATE TABLE t (id int PRIMARY KEY, v text); CREATE PUBLICATION p FOR TABLE t;
              INSERT INTO t VALUES (1, repeat('sixteen bytes: é', 8 * 1024 * 1024))""")
    options = json.dumps({"format": form})
    db.sql("SELECT pulsar.create_stream('p', %s, %s)", topic + "-{table}", options)
    db.sql("SELECT pulsar.flush('5 min')")
    db.sql("INSERT INTO t SELECT 2, v FROM t")
    db.foreign_table("sent", "id int, v text", topic=f"{topic}-t")
    sums = "SELECT id, md5(v) FROM {} ORDER BY 1"
    assert db.sql(sums.format("sent")) == db.sql(sums.format("t"))


def mirror_a_and_b_apart(db, topic):
    db.sql("SET client_min_messages = error")
    for name in "ab":
        db.create_topic(topic + name)
        db.sql(f"CREATE PUBLICATION {name} FOR TABLE {name}")
        db.sql("SELECT pulsar.create_stream(%s, %s)", name, topic + name)
        db.sql("""SELECT pulsar.create_mirror(%s, %s, '{"schema": "copy"}')""", name, topic + name)
        poll(lambda name=name: db.value("SELECT to_regclass(%s)", f"copy.{name}"))


def test_two_mirrors_share_an_enum(db, topic):
    db.sql("""CREATE TYPE state AS ENUM ('new', 'payed');
              CREATE TABLE a (id int PRIMARY KEY, s state);
              CREATE TABLE b (id int PRIMARY KEY, s state, list state[])""")
    mirror_a_and_b_apart(db, topic)
    db.sql("SELECT pulsar.pause(%s, 'b')", topic + "b")
    db.sql("INSERT INTO a VALUES (1, 'payed'); INSERT INTO b VALUES (1, 'payed', '{new,payed}')")
    db.sql("ALTER TYPE state RENAME VALUE 'payed' TO 'paid'")
    poll(lambda: db.column("SELECT s::text FROM copy.a") == ["paid"])
    db.sql("SELECT pulsar.resume(%s, 'b')", topic + "b")
    poll(lambda: db.column("SELECT b::text FROM copy.b") == ['(1,paid,"{new,paid}")'])
    assert db.column("SELECT s::text FROM copy.a") == ["paid"]


def test_two_mirrors_share_a_composite_type(db, topic):
    db.sql("""CREATE TYPE pair AS (x int, y text, z text); CREATE TYPE nest AS (pairs pair[]);
              CREATE TABLE a (id int PRIMARY KEY, p pair);
              CREATE TABLE b (id int PRIMARY KEY, p pair, n nest)""")
    mirror_a_and_b_apart(db, topic)

    def is_copied(table):
        rows = "SELECT t::text FROM {} t ORDER BY id"
        return db.sql(rows.format(f"copy.{table}")) == db.sql(rows.format(table))

    value = (
        """jsonb_populate_record(NULL::pair, '{"x": 1, "y": "a,(b", "z": "", "w": 2, "v": 3}')"""
    )
    number = 0
    for changes in (
        ["ADD ATTRIBUTE w int"],
        ["DROP ATTRIBUTE y", "RENAME ATTRIBUTE x TO v"],
        ["DROP ATTRIBUTE w", "ADD ATTRIBUTE y text"],
    ):
        db.sql("SELECT pulsar.pause(%s, 'b')", topic + "b")
        for change in changes:
            number += 2
            db.sql(f"INSERT INTO b SELECT {number}, p, ROW(ARRAY[p, NULL])::nest FROM {value} p")
            db.sql(f"ALTER TABLE b ADD c{number} int")
            db.sql(f"ALTER TYPE pair {change}")
            db.sql(f"INSERT INTO a SELECT {number}, {value}")
            db.sql(f"INSERT INTO b SELECT {number + 1}, {value}")
        poll(lambda: is_copied("a"))
        db.sql("SELECT pulsar.resume(%s, 'b')", topic + "b")
        poll(lambda: is_copied("b"))
        assert is_copied("a")


def test_a_mirror_after_adopt(broker, broker_db, topic):
    """A restored database takes its original's place, as the source and as the copy."""
    db = broker_db
    db.sql(SHOP)
    stream(db, topic)
    assert_copied(db, "orders")
    restored = Database.create(db.cluster, extension=False)
    try:
        db.restore_into(restored)
        db.sql("DROP EXTENSION pulsar CASCADE")
        restored.sql("SELECT pulsar.adopt('successor')")
        restored.sql("INSERT INTO orders VALUES (2, 20, 'new'); ALTER TABLE orders ADD note text")
        restored.flush()
        poll(lambda: restored.sql("SELECT state, backlog FROM pulsar.mirrors") == [("ok", 0)])
        assert_copied(restored, "orders", "parts")
    finally:
        restored.drop()


@pytest.mark.parametrize("key", ["", "PRIMARY KEY"], ids=["keyless", "keyed"])
def test_backfills_beside_writers_and_ddl(db, topic, key):
    """A copy of a table with no key would show any row that was sent twice, or not at all."""
    db.sql(f"""CREATE TABLE t (id serial {key}, n int, pad text) WITH (fillfactor = 80);
               ALTER TABLE t REPLICA IDENTITY FULL;
               INSERT INTO t (n, pad) SELECT 0, repeat('x', 20) FROM generate_series(1, 9000);
               CREATE INDEX ON t (id);
               CREATE SCHEMA copy; CREATE TABLE copy.t (LIKE t INCLUDING INDEXES)""")

    def change(session, choices):
        row = choices.randrange(9000)
        statement = choices.choice(
            [
                f"UPDATE t SET n = n + 1, pad = repeat('y', {row % 900}) WHERE id = {row}",
                f"DELETE FROM t WHERE id = {row}",
                "INSERT INTO t (n) VALUES (1)",
            ]
        )
        session.sql(f"BEGIN; {statement}; {choices.choice(['COMMIT', 'COMMIT', 'ROLLBACK'])}")

    sent = "SELECT coalesce(max(total_messages), 1) FROM pulsar.status WHERE kind = 'backfill'"
    with writing(db, change):
        stream(db, topic, "FOR TABLE t")
        for during in ("VACUUM FULL t", "ALTER TABLE t ADD more int DEFAULT 3"):
            poll(lambda: db.value(sent))
            db.sql(during)
            db.flush()
            db.sql("SELECT pulsar.backfill('t', %s)", topic)
        db.flush()
    assert_copied(db, "t")


def test_without_updates_a_backfill_misses_no_row_that_moves(db, topic):
    db.sql("CREATE TABLE t (id int PRIMARY KEY, pad text)")
    db.sql("INSERT INTO t SELECT generate_series(1, 1000)")
    db.sql("SET client_min_messages = error")
    db.sql("CREATE PUBLICATION p FOR TABLE t WITH (publish = 'insert')")
    db.create_topic(topic)
    db.sql(
        "SELECT pulsar.create_stream('p', %s); UPDATE t SET pad = 'moved' WHERE id %% 2 = 0", topic
    )
    sent = [message["new"]["id"] for message in messages(db, topic) if "new" in message]
    assert sorted(sent) == list(range(1, 1001))


@pytest.mark.parametrize("layout", ["", ".{table}"], ids=["one", "each"])
@pytest.mark.parametrize("publish", ["insert", "insert, update, delete"])
def test_a_row_with_no_key_that_moves_ahead_of_its_backfill_is_sent_once(
    db, topic, layout, publish
):
    """The only free space is in the blocks that the backfill has yet to read."""
    db.sql("""CREATE TABLE t (id int, n int) WITH (autovacuum_enabled = off);
              ALTER TABLE t REPLICA IDENTITY FULL;
              INSERT INTO t SELECT generate_series(1, 9000), 0; DELETE FROM t WHERE id > 8900""")
    own = topic + layout.format(table="t")
    db.create_topic(own)
    # The second chunk fails, so the backfill waits in the middle of the table.
    db.sql("ALTER TABLE pulsar._backfill_heaps ADD CONSTRAINT held CHECK (next < '(12,0)')")
    db.sql("SET client_min_messages = error")
    db.sql(f"CREATE PUBLICATION p FOR TABLE t WITH (publish = '{publish}')")
    db.sql("SELECT pulsar.create_stream('p', %s)", topic + layout)
    held = """SELECT total_messages FROM pulsar.status
              WHERE kind = 'backfill' AND last_error ~ 'held'"""
    assert poll(lambda: db.column(held)) == [2000]
    for _ in range(2):
        db.sql("UPDATE t SET n = n + 1 WHERE id IN (1, 2, 8000)")
    db.sql("ALTER TABLE pulsar._backfill_heaps DROP CONSTRAINT held")

    def rows():
        db.flush()
        counts = Counter()
        read = "SELECT properties->>'op', value FROM pulsar.read(%s, max_messages => 1000000)"
        for op, value in db.sql(read, own):
            if op in ("t", "backfill"):
                counts.clear()
            elif op in ("c", "r", "d"):
                row = value if layout else value["old" if op == "d" else "new"]
                counts[row["id"]] += -1 if op == "d" else 1
        return counts

    assert rows() == Counter(range(1, 8901))
    db.sql("DELETE FROM t WHERE id > 3; SELECT pulsar.backfill('t', %s)", own)
    assert rows() == Counter([1, 2, 3])


@pytest.mark.parametrize("when", ["starting", "migrating", "writing"])
def test_drop_extension_leaves_the_tables_alone(db, topic, when):
    db.sql(SHOP)
    stream(db, topic)
    if when != "starting":
        assert_copied(db)
        for n in range(10 if when == "migrating" else 0):
            db.sql(f"ALTER TABLE orders ADD c{n} int")
        db.sql("INSERT INTO orders SELECT generate_series(3, 30000)")
        copied = "SELECT count(*) > 1 FROM copy.orders"
        poll(lambda: processes(db, "backend_xid IS NOT NULL") or db.value(copied))
    db.sql("DROP EXTENSION pulsar CASCADE")
    db.sql("ALTER TABLE orders DROP state; INSERT INTO orders VALUES (2); TRUNCATE parts")
    assert db.sql("SELECT tgname FROM pg_trigger") == []


def test_an_extensions_tables_and_types_are_followed(db, topic):
    stream(db, topic)
    db.sql("CREATE EXTENSION citext; CREATE TABLE t (name citext PRIMARY KEY)")
    db.sql("CREATE SCHEMA extensions; ALTER EXTENSION citext SET SCHEMA extensions")
    db.sql("DROP EXTENSION citext CASCADE")
    definitions = [json.loads(m["detail"]) for m in messages(db, topic) if m["op"] == "schema"]
    assert [[kind["schema"] for kind in d.get("types", [])] for d in definitions] == [
        ["public"],
        ["extensions"],
        [],
    ]


def test_the_triggers_condition_refuses_a_foreign_table(db, topic):
    db.sql(f"CREATE FOREIGN TABLE f (n int) SERVER pulsar OPTIONS (topic '{topic}')")
    db.sql("CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'")
    db.sql(
        "CREATE TRIGGER copied AFTER INSERT ON f FOR EACH ROW"
        " WHEN (pulsar._stream_row(NEW.tableoid, NEW.ctid)) EXECUTE FUNCTION nothing()"
    )
    with pytest.raises(psycopg.errors.TriggerProtocolViolated):
        db.sql("INSERT INTO f VALUES (1)")
