"""Short of slots, memory or disk, it slows down, says why, loses nothing and recovers alone."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest

from kit import numbers
from kit.database import Database
from kit.polling import poll

PRELOADED = {"shared_preload_libraries": "pulsar"}
FORCE_PARALLEL = "^(force_parallel_mode|debug_parallel_query)$"


def shell(db, command):
    """Runs where the server's file systems can be seen."""
    db.cluster.admin.sql("COPY (SELECT WHERE false) TO PROGRAM %s", command)


def fill(db, directory):
    shell(db, f"! dd if=/dev/zero of={directory}/filler bs=4k count=10000 2>/dev/null")


def empty(db, directory):
    shell(db, f"rm {directory}/filler")


@pytest.fixture
def connect(request, engine):
    """connect(db) puts a database on the engine."""
    if engine == "embedded":
        return lambda db: None
    broker = request.getfixturevalue("broker")
    return lambda db: db.connect(broker.url, broker.admin_url)


def test_worker_takes_the_first_slot_that_comes_free(new_cluster, topic):
    cluster = new_cluster(**PRELOADED, max_worker_processes=2, max_logical_replication_workers=0)
    db = Database.create(cluster)
    hog = db.session()
    pid = hog.value("SELECT pg_backend_pid()")
    hog.sql("SELECT set_config(name, 'on', false) FROM pg_settings WHERE name ~ %s", FORCE_PARALLEL)
    poll(lambda: not db.sql("SELECT 1 FROM pg_stat_activity WHERE backend_type = 'pulsar worker'"))
    # A slot comes free a little after its process has left that view.
    poll(lambda: "Workers Launched: 1" in str(hog.sql("EXPLAIN ANALYZE SELECT 1")))

    with ThreadPoolExecutor() as pool:
        pool.submit(hog.sql, "SELECT pg_sleep(100)")
        try:
            poll(lambda: db.sql("SELECT 1 FROM pg_stat_activity WHERE leader_pid = %s", pid))
            db.sql("SELECT pulsar.publish(%s, 'x')", topic)
            assert "max_worker_processes" in db.last_error()
        finally:
            db.sql("SELECT pg_cancel_backend(%s)", pid)

    poll(lambda: not db.value("SELECT count(*) FROM pulsar._outbox"))
    assert db.last_error("server") == ""
    assert db.column("SELECT payload FROM pulsar.read(%s)", topic) == [b"x"]


def test_shipping_goes_on_while_a_batch_outlasts_its_turn(new_cluster, topic):
    """The launcher, the worker and its pipe have every slot, and another database wants one."""
    cluster = new_cluster(**PRELOADED, max_worker_processes=3, max_logical_replication_workers=0)
    db, other = Database.create(cluster), Database.create(cluster)
    numbers.set_up(db, topic)
    db.sql("""CREATE FUNCTION handle(backlog[]) RETURNS void LANGUAGE sql AS
                'SELECT pg_advisory_xact_lock(1)';
              SELECT pg_advisory_lock(1);
              SELECT pulsar.create_pipe('p', 'backlog', handler => 'handle')""")
    numbers.publish(db, 1, 1)
    poll(lambda: db.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
    since = other.value("SELECT now() FROM pulsar.publish(%s, 'x')", topic)
    poll(lambda: db.value("SELECT now() > %s::timestamptz + '3.5 s'", since))

    numbers.publish(db, 2, 2)
    assert db.column("SELECT n FROM log") == [1, 2]
    db.sql("SELECT pg_advisory_unlock(1)")
    poll(lambda: not other.value("SELECT count(*) FROM pulsar._outbox"))


@pytest.mark.slow
def test_twenty_databases_take_turns_at_eight_slots(new_cluster, broker, outside, topic):
    """No worker ever runs out of work: each has a pipe, or a topic that cannot be shipped."""
    cluster = new_cluster(**PRELOADED)
    databases = [Database.create(cluster) for _ in range(20)]
    piping, stuck = databases[:8], databases[8:]
    for index, db in enumerate(databases):
        if index % 4 == 0:
            db.connect(broker.url, broker.admin_url)
        numbers.set_up(db, f"{topic}-{index}")
    for db in stuck:
        db.sql("SELECT pulsar.pause('stuck'); SELECT pulsar.publish('stuck', 'x')")
        numbers.publish(db, 1, 100)
    for db in piping:
        numbers.relay(db, last=10)
    assert any("max_worker_processes" in db.last_error("server") for db in databases)

    unsent = "SELECT count(*) FROM pulsar._outbox WHERE topic NOT LIKE '%/stuck'"
    poll(lambda: all(len(numbers.sunk(db)) >= 10 for db in piping), 120)
    poll(lambda: not any(db.value(unsent) for db in databases), 120)
    assert [numbers.sunk(db) for db in piping] == [list(range(1, 11))] * len(piping)
    assert [db.column("SELECT n FROM log") for db in stuck] == [list(range(1, 101))] * len(stuck)
    assert len(outside.read(f"{topic}-8")) == 100


def test_small_dev_shm_shrinks_the_buffer(new_cluster, topic):
    """Together the windows would take twice all that there is."""
    shm, count = Path("/dev/shm"), 6000
    db = Database.create(new_cluster(tmpfs={shm: "6M"}))
    names = [f"s{index}" for index in range(4)]
    numbers.set_up(db, topic)
    for name in names:
        db.sql("SELECT pulsar.create_subscription(%s, %s)", topic, name)
        db.foreign_table(name, "n int", topic=topic, subscription=name)
    numbers.publish(db, 1, count, noise=1000)
    assert "/dev/shm has room for only" in db.warning("server")

    def take(first, size):
        for name in names:
            taken = db.column(f"SELECT n FROM pulsar.consume(NULL::{name}, %s)", size)
            assert taken == list(range(first, first + size))

    take(1, 1000)
    assert not db.sql("SELECT last_error FROM pulsar.status WHERE last_error IS NOT NULL")

    fill(db, shm)
    poll(lambda: all(drain(db, name) for name in names))
    assert db.sql("SELECT DISTINCT count(*) FROM sink GROUP BY n") == [(len(names),)]
    assert db.sql("SELECT min(n), count(DISTINCT n) FROM sink") == [(1001, count - 1000)]


def drain(db, table):
    with suppress(psycopg.errors.DiskFull):
        db.sql(f"INSERT INTO sink SELECT n FROM pulsar.consume(NULL::{table}, 10000)")
    return not db.value(f"SELECT count(*) FROM {table}")


def test_full_disk_stalls_until_there_is_room(new_cluster, connect, scratch, topic):
    """WAL is elsewhere, since PostgreSQL stops when it cannot write that."""
    disk, count = scratch / f"disk-{topic}", 2000
    disk.mkdir()
    cluster = new_cluster(tmpfs={disk: "24M"}, autovacuum="off")
    db = Database(cluster, "cramped")
    shell(db, f"mkdir {disk}/space")
    cluster.admin.sql("CREATE TABLESPACE small LOCATION %s", f"{disk}/space")
    cluster.admin.sql("CREATE DATABASE cramped TABLESPACE small")
    db.sql("CREATE EXTENSION pulsar")
    connect(db)
    numbers.set_up(db, topic)

    # A held snapshot keeps the worker's vacuum from making room.
    db.session().sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")

    # The messages commit as the disk fills, so the worker meets them with no room.
    db.sql("BEGIN")
    numbers.publish(db, 1, count, noise=1000)
    db.sql("PREPARE TRANSACTION 'late'")
    fill(db, disk)
    db.sql("COMMIT PREPARED 'late'")
    poll(lambda: "No space left on device" in db.last_error())
    with pytest.raises(psycopg.errors.DiskFull):
        numbers.publish(db, -count, -1, noise=1000)

    empty(db, disk)
    poll(lambda: not db.last_error())
    assert numbers.take(db, 10) == list(range(1, 11))

    fill(db, disk)
    with pytest.raises(psycopg.errors.DiskFull):
        numbers.take(db)
    empty(db, disk)
    poll(lambda: not db.last_error("server"))
    assert numbers.take(db) == list(range(11, count + 1))
    assert numbers.sunk(db) == list(range(1, count + 1))


@pytest.mark.slow
def test_vacuum_full_under_load(engine, engine_db, topic):
    db = engine_db
    numbers.set_up(db, topic)
    numbers.relay(db)
    tables = db.column(
        """SELECT oid::regclass::text FROM pg_class
           WHERE relnamespace = 'pulsar'::regnamespace AND relkind = 'r'"""
    )
    for _ in range(3):
        seen = len(numbers.sunk(db))
        poll(lambda seen=seen: len(numbers.sunk(db)) > seen + 10)
        db.sql(f"VACUUM FULL {', '.join(tables)}")

    # One that waits behind a transaction keeps everyone else waiting too.
    holder = db.session()
    table = {"embedded": "pulsar._entries", "broker": "pulsar._claims"}[engine]
    holder.sql(f"BEGIN; LOCK {table} IN ACCESS SHARE MODE")
    with ThreadPoolExecutor() as pool:
        rewrite = pool.submit(db.session().sql, f"VACUUM FULL {table}")
        try:
            poll(lambda: f'stalled: table "{table}" is locked' in db.cluster.log.recent())
            if engine == "broker":  # pulsar.status reads the other table, so it would wait too
                assert "is locked" in db.last_error("server")
        finally:
            holder.sql("COMMIT")
        rewrite.result()

    seen = len(numbers.sunk(db))
    poll(lambda: len(numbers.sunk(db)) > seen + 10 and not db.last_error("server"))
    sunk = numbers.sunk(db)
    assert sunk == list(range(1, len(sunk) + 1))


@pytest.mark.slow
def test_tables_shrink_once_a_held_snapshot_ends(new_cluster, connect, topic):
    """Each message has a transaction of its own, so that the indexes grow too."""
    db, count = Database.create(new_cluster(autovacuum="off")), 8000
    connect(db)
    numbers.set_up(db, topic)
    db.set_policies(topic, retention_size=0, retention_time=0)
    at_start = db.table_bytes()
    holder = db.session()
    holder.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE sink")

    db.sql(
        """DO $$ BEGIN FOR n IN 1 .. %s LOOP
             INSERT INTO log VALUES (n, repeat('x', 300)); COMMIT;
           END LOOP; END $$""",
        count,
    )
    assert numbers.take(db) == list(range(1, count + 1))
    assert db.table_bytes() > at_start + 3_000_000

    # A worker that made no allowance for the snapshot would have done its vacuuming by now.
    quiet = "SELECT clock_timestamp() - max(last_progress_at) > '4 s' FROM pulsar.status"
    poll(lambda: db.value(quiet))
    holder.sql("COMMIT")
    poll(lambda: db.table_bytes() < at_start + 700_000)
