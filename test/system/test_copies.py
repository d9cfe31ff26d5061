"""A database that has only our DDL from another, or replicates it, never acts for its origin."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg import errors

from kit.database import Database
from kit.polling import poll

STATE = "SELECT state FROM pulsar.status WHERE kind = 'server' AND server = %s"
OPTIONS = """SELECT string_agg(format('%I %L', option_name, option_value), ', ')
             FROM pg_foreign_server, pg_options_to_table(srvoptions)"""
NOWHERE = "CREATE SERVER far FOREIGN DATA WRAPPER pulsar OPTIONS (url 'pulsar://127.0.0.1:1')"


@pytest.fixture
def empty(cluster):
    db = Database.create(cluster, extension=False)
    yield db
    db.drop()


def copy_schema(origin, target, first="SELECT"):
    file = origin.cluster.directory.parent / f"{target.name}.sql"
    origin.cluster.client("pg_dump", "--schema-only", "-f", file, origin.dsn)
    target.cluster.client("psql", "-Xq", "-vON_ERROR_STOP=1", "-c", first, "-f", file, target.dsn)


def set_up(db, broker, topic):
    db.connect(broker.url, broker.admin_url, default=False)
    db.sql(f"""SELECT pulsar.create_subscription('{topic}', 's', server => 'cluster');
               CREATE FOREIGN TABLE backlog (n int)
                 SERVER cluster OPTIONS (topic '{topic}', subscription 's')""")


@pytest.mark.slow
def test_schema_only_dump(db, empty, broker, outside, topic):
    set_up(db, broker, topic)
    db.sql("CREATE TABLE t (n int PRIMARY KEY)")
    db.sql("SELECT pulsar.publish_table('t', %s, server => 'cluster')", topic)
    db.sql("INSERT INTO t VALUES (1)")
    assert db.column("TABLE backlog") == [1]

    copy_schema(db, empty)
    empty.sql("INSERT INTO t VALUES (2)")

    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="quarantined"):
        empty.sql("SELECT pulsar.consume(NULL::backlog)")
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="quarantined"):
        empty.sql("SELECT pulsar.flush(server => 'cluster')")
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="still has the URL"):
        empty.sql("SELECT pulsar.adopt('copy')")
    assert len(outside.read(topic)) == 1
    assert db.column("SELECT * FROM pulsar.consume(NULL::backlog)") == [1]

    empty.sql("SELECT pulsar.adopt('successor')")
    empty.sql("SELECT pulsar.flush(server => 'cluster')")
    assert len(outside.read(topic)) == 2


def test_in_the_role_of_a_replica(db, empty):
    db.sql(NOWHERE)

    copy_schema(db, empty, "SET session_replication_role = replica")

    assert empty.value(STATE, "far") == "quarantined"


def test_with_event_triggers_off(db, empty):
    db.sql(NOWHERE)

    empty.sql("CREATE EXTENSION pulsar; ALTER EVENT TRIGGER pulsar_check_servers DISABLE")
    empty.sql(f"CREATE SERVER far FOREIGN DATA WRAPPER pulsar OPTIONS ({db.value(OPTIONS)})")

    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="quarantined"):
        empty.sql("SELECT pulsar.read('t', server => 'far')")
    empty.sql("ALTER SERVER far OPTIONS (connect_timeout '1 ms'); SELECT pulsar.adopt('successor')")
    with pytest.raises(errors.ConnectionFailure):
        empty.sql("SELECT pulsar.read('t', server => 'far')")


def test_adopt_waits_for_another_and_then_has_nothing_to_do(db, empty):
    db.sql(NOWHERE)
    copy_schema(db, empty)
    first = empty.session()
    first.sql("BEGIN; SELECT pulsar.adopt('successor')")

    with ThreadPoolExecutor() as pool:
        second = pool.submit(empty.session().sql, "SELECT pulsar.adopt('successor')")
        poll(lambda: empty.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        first.sql("COMMIT")
        second.result()
    assert empty.value(STATE, "far") != "quarantined"


@pytest.mark.parametrize("mode", ["successor", "copy", "embedded"])
def test_the_session_that_has_adopted_can_stay_open(db, empty, mode):
    db.sql(NOWHERE)
    copy_schema(db, empty)
    empty.sql("ALTER SERVER far OPTIONS (SET url 'pulsar://127.0.0.1:2')")

    empty.session().sql("SELECT pulsar.adopt(%s)", mode)

    empty.sql("SET statement_timeout = '30 s'; SELECT pulsar.publish('t', 1)")
    assert empty.column("SELECT value FROM pulsar.read('t')") == [1]


def test_a_tool_replays_the_servers_options(db, empty):
    db.sql(NOWHERE)

    empty.sql("CREATE EXTENSION pulsar; CREATE SERVER far FOREIGN DATA WRAPPER pulsar")
    empty.sql(f"ALTER SERVER far OPTIONS ({db.value(OPTIONS)})")

    # A new name neither starts a quarantine nor ends one.
    for each, state in (db, "ok"), (empty, "quarantined"):
        assert each.value(STATE, "far") == state
        each.sql("ALTER SERVER far RENAME TO farther")
        assert each.value(STATE, "farther") == state


@pytest.mark.parametrize(
    "ddl",
    [
        "CREATE SERVER theirs FOREIGN DATA WRAPPER other",
        "CREATE ROLE leaver; DROP OWNED BY leaver; DROP ROLE leaver",
        NOWHERE.replace("far", "third"),
        "ALTER SERVER second OPTIONS (SET url 'pulsar://127.0.0.1:2')",
    ],
)
def test_ddl_does_not_wait_for_that_of_another_server(db, ddl):
    db.sql(f"CREATE FOREIGN DATA WRAPPER other; {NOWHERE}; {NOWHERE.replace('far', 'second')}")
    open_transaction = db.session()
    open_transaction.sql("BEGIN; ALTER SERVER far OPTIONS (SET url 'pulsar://127.0.0.1:3')")
    db.sql(f"SET lock_timeout = '5 s'; {ddl}")
    open_transaction.sql("COMMIT")

    homes = "SELECT server, url FROM pulsar._homes ORDER BY 1"
    servers = "SELECT server, url FROM pulsar.servers WHERE url IS NOT NULL ORDER BY 1"
    assert db.sql(homes) == db.sql(servers)


def test_own_server_is_not_quarantined(db):
    db.sql(f"SET check_function_bodies = off; {NOWHERE}")

    assert db.value(STATE, "far") == "ok"
    assert db.value("SELECT options FROM pulsar.servers WHERE server = 'far'") == {}


def test_logical_replication_of_all_tables(new_cluster, broker, outside, topic):
    # With no preloading, the subscriber's workers load the library for its triggers.
    cluster = new_cluster(wal_level="logical", max_worker_processes=16)
    origin, subscriber = Database.create(cluster), Database.create(cluster)
    for each in origin, subscriber:
        each.sql("CREATE TABLE t (n int PRIMARY KEY)")
        each.connect(broker.url, broker.admin_url, default=False)
        each.sql("SELECT pulsar.create_subscription('local', 's')")
    set_up(origin, broker, topic)
    subscriber.sql("SELECT pulsar.publish('local', 'own')")

    def publish(n):
        origin.sql("SELECT pulsar.publish(%s, %s, server => 'cluster')", topic, f'{{"n": {n}}}')

    def replicate(n):
        origin.sql("INSERT INTO t VALUES (%s)", n)
        poll(lambda: subscriber.sql("SELECT 1 FROM t WHERE n = %s", n))

    # Message 1 is in the outbox when the tables are copied, and message 2 is streamed.
    origin.sql("SELECT pulsar.pause(%s, server => 'cluster')", topic)
    publish(1)
    origin.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    origin.sql("SELECT pg_create_logical_replication_slot('everything', 'pgoutput')")
    subscriber.sql("ALTER SYSTEM SET wal_retrieve_retry_interval = '20ms'")
    subscriber.sql("SELECT pg_reload_conf()")
    subscriber.sql(
        "CREATE SUBSCRIPTION everything CONNECTION %s PUBLICATION everything"
        " WITH (create_slot = false)",
        origin.dsn,
    )
    poll(
        lambda: subscriber.value(
            "SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel"
        )
    )
    publish(2)
    replicate(1)
    assert subscriber.sql("SELECT 1 FROM pulsar.outbox WHERE server = 'cluster'") == []

    origin.sql("SELECT pulsar.resume(%s, server => 'cluster')", topic)
    assert origin.column("SELECT * FROM pulsar.consume(NULL::backlog)") == [1, 2]
    origin.sql("SELECT pulsar.publish('local', 'x')")
    origin.sql("SELECT pulsar.ack(receipt) FROM pulsar.receive('local', 's')")
    replicate(2)
    assert len(outside.read(topic)) == 2
    assert subscriber.sql("TABLE pulsar._cursors") == []

    for name, server in (topic, "cluster"), ("local", "embedded"):
        assert origin.value("SELECT pulsar.drop_subscription(%s, 's', server => %s)", name, server)
        assert origin.value("SELECT pulsar.drop_topic(%s, server => %s)", name, server)
    replicate(3)
    assert subscriber.column("SELECT payload FROM pulsar.receive('local', 's', 9)") == [b"own"]
    assert subscriber.value(STATE, "cluster") == "ok"
