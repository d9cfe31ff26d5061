"""A stream's messages: their order on the topic, their size, and other clients' view of them."""

import hashlib
import itertools
import json
import re
import subprocess

import pytest

from kit import java
from kit.database import Database
from kit.memory import MemoryWatch
from kit.polling import poll

MB = 1 << 20
NOISE = "(SELECT string_agg(md5(g || '-' || i), '') FROM generate_series(1, %s) i)"


def create_stream(db, topic, publication="p", **options):
    db.sql("SET client_min_messages = error")
    db.sql(f"CREATE PUBLICATION {publication} FOR TABLE t")
    db.sql("SELECT pulsar.create_stream(%s, %s, %s)", publication, topic, json.dumps(options))


def begin(db, topic):
    """Streams a table t, and returns once the stream's first messages are stored."""
    db.create_topic(topic)
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text)")
    create_stream(db, topic)
    db.flush()


def insert(session, first, megabytes):
    """Adds rows of 32 kB."""
    rows = f"SELECT g, {NOISE} FROM generate_series(%s, %s) g"
    session.sql(f"INSERT INTO t {rows}", 1000, first, first + 32 * megabytes - 1)


def transactions(messages):
    """The ids that each transaction inserted. Each must be contiguous, and counted right."""
    changes = [json.loads(text) for _, text in messages]
    found = []
    for _, group in itertools.groupby(changes, lambda change: change["transaction"]):
        *others, commit = group
        assert (commit["op"], json.loads(commit["detail"])) == ("commit", {"messages": len(others)})
        found.append([change["new"]["id"] for change in others if change["op"] == "c"])
    return [ids for ids in found if ids]


def write_interleaved(db):
    """Returns the ids in commit order. The transaction that begins first commits last."""
    slow, quick = db.session(), db.session()
    slow.sql("BEGIN ISOLATION LEVEL SERIALIZABLE")
    quick.sql("BEGIN ISOLATION LEVEL SERIALIZABLE")
    insert(slow, 1000, 2)
    insert(quick, 2000, 2)
    db.sql("INSERT INTO t VALUES (1)")
    slow.sql("SAVEPOINT s")
    insert(slow, 5000, 2)
    slow.sql("ROLLBACK TO s")
    insert(slow, 1064, 1)
    insert(quick, 2064, 1)
    quick.sql("PREPARE TRANSACTION 'quick'")
    db.sql("COMMIT PREPARED 'quick'")
    slow.sql("COMMIT")
    return [[1], list(range(2000, 2096)), list(range(1000, 1096))]


def test_transactions_are_contiguous_and_in_commit_order(engine_db, stored, topic):
    begin(engine_db, topic)
    engine_db.sql("SELECT pulsar.pause(%s)", topic)
    expected = write_interleaved(engine_db)
    engine_db.sql("SELECT pulsar.resume(%s)", topic)
    engine_db.flush()

    assert transactions(stored(topic)) == expected


def test_restored_outbox_keeps_transactions_together(db, cluster, topic):
    begin(db, topic)
    db.sql("SELECT pulsar.pause(%s)", topic)
    expected = write_interleaved(db)
    copy = Database.create(cluster, extension=False)
    try:
        db.restore_into(copy)
        copy.sql("INSERT INTO t VALUES (2)")
        copy.sql("SELECT pulsar.resume(%s)", topic)
        copy.foreign_table("messages", "_key text, _payload text", topic=topic)

        assert transactions(copy.sql("TABLE messages")) == [*expected, [2]]
    finally:
        copy.drop()


def test_late_commit_does_not_split_a_transaction(proxied_db, proxy, outside, topic):
    """The late one has the lower key. It commits while the other is half claimed, before a kill."""
    db = proxied_db
    begin(db, topic)
    db.sql("INSERT INTO t VALUES (1)")
    db.flush()
    db.sql("BEGIN; INSERT INTO t VALUES (2); PREPARE TRANSACTION 'late'")
    proxy.hold_sends()
    insert(db, 1000, 12)
    poll(lambda: db.value("SELECT count(*) FROM pulsar._claims") > 1)
    db.sql("COMMIT PREPARED 'late'")
    db.kill_worker()
    proxy.release()
    db.flush()

    messages = [(None, message.data()) for message in outside.read(topic)]
    assert transactions(messages) == [[1], list(range(1000, 1384)), [2]]


def test_small_transactions_take_one_row_and_share_batches(broker_db, outside, topic):
    begin(broker_db, topic)
    broker_db.sql("SELECT pulsar.pause(%s)", topic)
    for number in range(20):
        broker_db.sql(
            "INSERT INTO t VALUES (%s); UPDATE t SET v = 'a' WHERE id = %s", *[number] * 2
        )
    rows = broker_db.column("SELECT messages FROM pulsar._outbox")  # the worker may merge some
    assert sum(rows) == 60
    assert all(messages % 3 == 0 for messages in rows)
    broker_db.sql("SELECT pulsar.resume(%s)", topic)
    broker_db.flush()

    assert len({message.message_id().entry_id() for message in outside.read(topic)[-60:]}) == 1


@pytest.mark.parametrize("suffix", ["", "{table}"])
def test_row_above_the_brokers_limit(engine_db, topic, suffix):
    db, name = engine_db, topic + suffix.format(table="t")
    db.create_topic(name)
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text)")
    db.sql(f"INSERT INTO t SELECT g, {NOISE} FROM generate_series(1, 1) g", 6 * MB // 32)
    create_stream(db, topic + suffix)
    db.flush()
    db.sql("INSERT INTO t SELECT 2, v FROM t")
    db.foreign_table("messages", "_op text, _payload text", topic=name, subscription="s")

    rows = map(json.loads, db.column("SELECT _payload FROM messages WHERE _op IN ('r', 'c')"))
    sums = [hashlib.md5(row.get("new", row)["v"].encode()).hexdigest() for row in rows]
    assert sums == db.column("SELECT md5(v) FROM t")


@pytest.mark.slow
def test_row_above_what_sql_reads_is_shipped(broker_db, outside, topic):
    db, size = broker_db, 257 * MB
    db.create_topic(topic + "t")
    db.sql("CREATE TABLE t (id int PRIMARY KEY, v text COMPRESSION lz4)")
    create_stream(db, topic + "{table}")
    db.sql("INSERT INTO t VALUES (1, repeat('x', %s)), (2, 'x')", size)
    db.flush()

    payloads = [message.data() for message in outside.read(topic + "t")]
    assert [payload.count(b"x") for payload in payloads if payload] == [size, 1]
    [error] = db.column("SELECT error FROM pulsar.read(%s) WHERE error IS NOT NULL", topic + "t")
    assert "more than 256 MB" in error


def test_java_reads_both_layouts_and_formats(broker, broker_db, topic):
    """A retyped column, and a value that its type cannot hold, are versions that FULL forbids."""
    db = broker_db
    db.sql('CREATE TABLE t (id int PRIMARY KEY, "the name" text, n int, ok boolean, a int[])')
    names = [f"{topic}-{form}{end}" for end in ("", "-t") for form in ("json", "avro")]
    for number, name in enumerate(names):
        db.create_topic(name)
        create_stream(
            db, re.sub("-t$", "-{table}", name), f"p{number}", format=name[len(topic) + 1 :][:4]
        )
    db.sql("INSERT INTO t VALUES (1, 'é', 7, true)")
    db.sql("UPDATE t SET a = '{{1},{2}}'")
    db.sql("DELETE FROM t")
    db.sql("ALTER TABLE t ALTER n TYPE text")
    db.sql("INSERT INTO t (id, n) VALUES (2, '007')")
    db.sql("TRUNCATE t")
    db.flush()

    output = subprocess.check_output(java.command(broker, "AutoConsume", *names), text=True)
    for name in names:
        read = re.findall(
            rf"^> {name} ([cudt] .*)", re.sub(r", transaction=\d+", "", output), re.MULTILINE
        )
        if name.endswith("-t"):
            assert read == [
                "c {id=1, n=7, ok=true, the_name=é}",
                "u {a={{1},{2}}, id=1, n=7, ok=true, the_name=é}",
                "d null",
                "c {id=2, n=007}",
                "t null",
            ]
        else:
            assert read[:3] + read[-2:] == [
                "c {new={id=1, n=7, ok=true, the name=é}, op=c, table=public.t}",
                "u {new={a={{1},{2}}, id=1, n=7, ok=true, the name=é}, op=u, table=public.t}",
                "d {old={id=1}, op=d, table=public.t}",
                "c {new={id=2, n=007}, op=c, table=public.t}",
                "t {op=t, table=public.t}",
            ]


@pytest.mark.parametrize("form", ["json", "avro"])
def test_java_reads_each_kind_of_a_tables_messages_with_no_admin_url(broker, db, topic, form):
    db.connect(broker.url, None)
    db.sql("""CREATE TABLE keyed (id int PRIMARY KEY, n int, d numeric(5, 2));
              CREATE TABLE bare (n int); ALTER TABLE bare REPLICA IDENTITY FULL;
              INSERT INTO keyed VALUES (1, 1); INSERT INTO bare VALUES (1)""")
    names = [f"{topic}-keyed", f"{topic}-bare"]
    for name in names:
        broker.create_topic(name, 0)
    db.sql("SET client_min_messages = error; CREATE PUBLICATION p FOR TABLE keyed, bare")
    options = json.dumps({"format": form})
    db.sql("SELECT pulsar.create_stream('p', %s, %s)", topic + "-{table}", options)
    db.flush()
    db.sql("UPDATE keyed SET d = 'NaN'; UPDATE bare SET n = 2")
    db.sql("ALTER TABLE keyed DROP d, ALTER n TYPE text USING 'no. ' || n")
    db.sql("ALTER TABLE keyed ALTER n TYPE boolean USING true; UPDATE keyed SET id = 2")
    db.sql("TRUNCATE keyed; DROP TABLE bare")
    poll(lambda: db.value("SELECT count(*) FROM pulsar._outbox") == 0)

    output = subprocess.check_output(java.command(broker, "AutoConsume", *names), text=True)
    assert re.findall(rf"^> {topic}-(.*)", output, re.MULTILINE) == [
        "keyed r {id=1, n=1}",
        "keyed u {d=NaN, id=1, n=1}",
        "keyed r {id=1, n=no. 1}",
        "keyed r {id=1, n=true}",
        "keyed d null",
        "keyed c {id=2, n=true}",
        "keyed t null",
        "bare r {n=1}",
        "bare d {n=1}",
        "bare c {n=2}",
        "bare t null",
    ]


def test_debeziums_consumers_find_each_key_on_its_partition(broker, broker_db, topic):
    db = broker_db
    db.sql("CREATE TABLE t (id int PRIMARY KEY, n int, total numeric(5, 2), a point, b point)")
    for kind in "server", "source":
        db.create_topic(f"{topic}-{kind}.t", partitions=3)
        create_stream(db, f"{topic}-{kind}.{{table}}", kind, envelope=f"debezium_{kind}")
    db.sql("INSERT INTO t SELECT g, -g, 1.5, point(1, 2) FROM generate_series(1, 20) g")
    db.sql("DELETE FROM t WHERE id = 7; TRUNCATE t")
    db.sql("ALTER TABLE t ALTER n TYPE text; INSERT INTO t VALUES (21, 'text')")
    db.flush()

    reading = java.command(broker, "Debezium", f"{topic}-server.t", f"{topic}-source.t")
    read = re.findall("^> (.*)", subprocess.check_output(reading, text=True), re.MULTILINE)
    server = [*["c"] * 21, "d", "tombstone", "t"]
    source = [*(f"c {n} {-n}" for n in range(1, 21)), "d 7 null", "t null null", "c 21 text"]
    assert sorted(read) == sorted(
        [*(f"true server {each}" for each in server), *(f"true source {each}" for each in source)]
    )


@pytest.mark.slow
def test_memory_is_flat_through_a_large_transaction(engine_db, cluster, topic):
    begin(engine_db, topic)
    engine_db.sql("ALTER TABLE t DROP CONSTRAINT t_pkey")
    with MemoryWatch(cluster) as watch:
        engine_db.sql("INSERT INTO t SELECT generate_series(1, 10000000)")
        engine_db.sql("SELECT pulsar.flush('20 min')")

    assert watch.peak < 64 * MB
