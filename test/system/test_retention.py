"""The embedded engine trims and vacuums by itself."""

from kit.database import Database
from kit.polling import poll


def test_message_stays_until_every_subscription_has_it(db, topic):
    db.create_topic(topic, subscription="fast")
    db.sql("SELECT pulsar.create_subscription(%s, 'slow')", topic)
    db.sql("""SELECT pulsar.set_policies(%s, '{"retention_time": 0}')""", topic)
    db.foreign_table("log", "n int", topic=topic)
    db.foreign_table("fast", "n int", topic=topic, subscription="fast")
    db.foreign_table("slow", "n int", topic=topic, subscription="slow")
    for n in 1, 2, 3:
        db.sql("INSERT INTO log VALUES (%s)", n)
        db.flush()

    assert db.column("SELECT n FROM pulsar.consume(NULL::fast)") == [1, 2, 3]
    assert db.column("SELECT n FROM pulsar.consume(NULL::slow, 1)") == [1]
    poll(lambda: db.column("TABLE log") == [2, 3])
    assert db.column("SELECT n FROM pulsar.consume(NULL::slow)") == [2, 3]
    poll(lambda: db.column("TABLE log") == [])

    db.sql("INSERT INTO log VALUES (4)")
    assert db.column("SELECT n FROM pulsar.consume(NULL::fast)") == [4]


def test_retention_by_time_is_inherited_and_overridden(db):
    db.sql("""SELECT pulsar.create_topic('kept', policies => '{"retention_time": "1 h"}')""")
    for name in "kept", "inherits":
        db.foreign_table(name, "n int", topic=name)
        db.sql(f"INSERT INTO {name} VALUES (1)")
        assert db.column(f"TABLE {name}") == [1]

    db.sql("""SELECT pulsar.set_policies('public/default', '{"retention_time": "1 s"}')""")
    poll(lambda: db.column("TABLE inherits") == [])
    assert db.column("TABLE kept") == [1]

    db.sql("""SELECT pulsar.set_policies('kept', '{"retention_time": null}')""")
    poll(lambda: db.column("TABLE kept") == [])


def test_retention_by_size_keeps_the_newest(db, topic):
    db.sql("""SELECT pulsar.create_topic(%s, policies => '{"retention_size": "25 kB"}')""", topic)
    db.foreign_table("log", "_key text, _payload bytea", topic=topic)
    incompressible = """
        SELECT string_agg(sha256((%s * 1000 + n)::text::bytea), '') FROM generate_series(1, 320) n
    """
    for n in range(5):
        db.sql(f"INSERT INTO log VALUES (%s, ({incompressible}))", str(n), n)
        db.flush()
    poll(lambda: db.column("SELECT _key FROM log") == ["3", "4"])


def test_tables_shrink_again_without_autovacuum(new_cluster, topic):
    db = Database.create(new_cluster(autovacuum="off"))
    db.create_topic(topic)
    db.sql("""SELECT pulsar.set_policies(%s, '{"retention_size": 0}')""", topic)
    db.foreign_table("backlog", "_payload bytea", topic=topic, subscription="s")
    at_start = db.table_bytes()

    for _ in range(5):
        db.sql(
            "SELECT count(pulsar.publish(%s, md5(n::text))) FROM generate_series(1, 200000) n",
            topic,
        )
        assert db.value("SELECT count(*) FROM pulsar.consume(NULL::backlog, 200000)") == 200000
    assert db.table_bytes() > at_start + 5_000_000
    poll(lambda: db.table_bytes() < at_start + 2_000_000)


def test_idle_worker_writes_no_wal_and_leaves(new_cluster, topic):
    db = Database.create(new_cluster(autovacuum="off", **{"pulsar.idle_detach": "100ms"}))
    db.sql("SELECT pulsar.publish(%s, 'retained for a day')", topic)
    db.flush()
    assert db.worker()
    since = db.value("SELECT pg_current_wal_insert_lsn()::text")
    poll(lambda: not db.worker())

    db.sql("CHECKPOINT")
    records = db.cluster.client(
        "pg_waldump",
        "-p",
        db.cluster.directory,
        "-s",
        since,
        "-e",
        db.value("SELECT pg_current_wal_flush_lsn()::text"),
    )
    # The server logs its running transactions and prunes its catalogs regardless.
    written = [
        line for line in records.splitlines() if line.split()[1] not in ("Standby", "XLOG", "Heap2")
    ]
    assert written == []
