"""All that is stored outlives a new version of the extension, and of PostgreSQL."""

import os
from decimal import Decimal

import psycopg
import pytest

from kit.cluster import stage, stage_bare
from kit.database import Database
from kit.host import ROOT, run
from kit.polling import poll

PRELOAD = {"shared_preload_libraries": "pulsar"}

EMBEDDED = [
    # A cursor with a gap, and a message that is not yet due.
    """SELECT pulsar.create_topic('numbers', 3, '{"compression": "zstd"}');
       SELECT pulsar.create_subscription('numbers', 's', 'key_shared');
       CREATE FOREIGN TABLE numbers (n int)
         SERVER pulsar OPTIONS (topic 'numbers', subscription 's')""",
    """SELECT pulsar.publish('numbers', jsonb_build_object('n', n), key => n % 7,
                             properties => '{"a": "b"}', event_time => '2020-01-01')
       FROM generate_series(1, 100) n;
       SELECT pulsar.publish('numbers', '{"n": 0}', deliver_at => '2100-01-01')""",
    "DELETE FROM numbers WHERE n <= 10 OR n BETWEEN 50 AND 60",
    # Two versions of a schema.
    """CREATE FOREIGN TABLE typed (id int, total numeric(5,2))
         SERVER pulsar OPTIONS (topic 'typed', format 'avro')""",
    "INSERT INTO typed VALUES (1, 9.5)",
    "ALTER FOREIGN TABLE typed ADD note text",
    "INSERT INTO typed VALUES (2, 0, 'free')",
    # A dead letter.
    "SELECT pulsar.create_subscription('jobs', 's'); SELECT pulsar.publish('jobs', 'hard')",
    "SELECT pulsar.nack(receipt, NULL, 'too hard', true) FROM pulsar.receive('jobs', 's')",
    # A table that is published, and piped into a table and through a function.
    """CREATE TABLE accounts (id int PRIMARY KEY); CREATE TABLE mirror (id int PRIMARY KEY);
       CREATE TABLE handled (id int);
       SELECT pulsar.create_subscription('accounts', name) FROM unnest('{a,b}'::text[]) name;
       CREATE FOREIGN TABLE a (id int) SERVER pulsar OPTIONS (topic 'accounts', subscription 'a');
       CREATE FOREIGN TABLE b (id int) SERVER pulsar OPTIONS (topic 'accounts', subscription 'b');
       CREATE FUNCTION handle(b[]) RETURNS void LANGUAGE sql
         AS 'INSERT INTO public.handled SELECT * FROM unnest($1)';
       SELECT pulsar.publish_table('accounts', 'accounts');
       SELECT pulsar.create_pipe('a', 'a', target => 'mirror', mode => 'mirror');
       SELECT pulsar.create_pipe('b', 'b', handler => 'handle');
       INSERT INTO accounts VALUES (1)""",
    """SELECT pulsar.create_subscription('events', 's'); CREATE TABLE events (id int, kind text);
       CREATE TRIGGER publish AFTER INSERT ON events
         FOR EACH ROW EXECUTE FUNCTION pulsar.publish_row('events', 'key=kind', 'columns=id')""",
    "CREATE ROLE app; SELECT pulsar.grant_access('publish', 'num*', 'app')",
]

# What must read the same afterwards.
VIEWS = [
    "SELECT m::text FROM pulsar.read('numbers', max_messages => 1000) m ORDER BY 1",
    "SELECT * FROM pulsar.schemas('typed')",
    "SELECT * FROM pulsar.policies('numbers') ORDER BY 1",
    "SELECT * FROM pulsar.topics() ORDER BY 1",
    *(
        f"SELECT v::text FROM pulsar.{view} v ORDER BY 1"
        for view in ("outbox", "dead_letters", "pipes", "published_tables", "grants", "servers")
    ),
]

DEFINITIONS = """
    SELECT pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::name),
           CASE classid WHEN 'pg_proc'::regclass THEN pg_get_functiondef(objid)
                        WHEN 'pg_class'::regclass THEN concat(pg_get_viewdef(objid), ARRAY(
                            SELECT (attname, format_type(atttypid, atttypmod), attnotnull)::text
                            FROM pg_attribute
                            WHERE attrelid = objid AND attnum > 0 AND NOT attisdropped
                            ORDER BY attnum)) END
    FROM pg_depend
    WHERE refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pulsar') AND deptype = 'e'
    ORDER BY 1"""


class Data:
    """Something in each stored format, on both engines."""

    def __init__(self, outside, proxy, topic):
        self.outside, self.proxy, self.topic = outside, proxy, topic
        self.views = []

    def store(self, db):
        for statements in EMBEDDED:
            db.sql(statements)
        poll(lambda: db.sql("TABLE mirror") and db.sql("TABLE handled"))
        poll(lambda: db.sql("TABLE pulsar.dead_letters"))
        db.sql("SELECT pulsar.pause('accounts', 'a'), pulsar.pause('accounts', 'b')")
        db.sql("INSERT INTO accounts VALUES (2)")
        db.flush()
        db.sql("SELECT pulsar.pause('accounts')")
        db.sql("INSERT INTO accounts VALUES (3)")
        self._store_on_cluster(db)
        self.views = [db.sql(view) for view in VIEWS]
        assert all(self.views)

    def _store_on_cluster(self, db):
        """Message 1 is consumed and 2 stored; 3 is stored with no receipt, and 4 is not stored."""
        broker = self.outside.broker
        db.connect(self.proxy.url, broker.admin_url, default=False)
        db.sql("SELECT pulsar.create_subscription(%s, 's', server => 'cluster')", self.topic)
        db.sql(
            "CREATE FOREIGN TABLE far (_value jsonb)"
            " SERVER cluster OPTIONS (topic %s, subscription 's')",
            self.topic,
        )
        self._publish(db, 1, 2)
        assert db.column("SELECT * FROM pulsar.consume(NULL::far, 1)") == [1]
        self.proxy.hold("replies")
        self._publish(db, 3)
        poll(lambda: broker.received(self.topic) == 3)
        self.proxy.close()
        self._publish(db, 4)

    def _publish(self, db, *numbers):
        for n in numbers:
            db.sql("SELECT pulsar.publish(%s, %s, server => 'cluster')", self.topic, n)

    def check(self, db):
        assert [db.sql(view) for view in VIEWS] == self.views
        assert db.sql("TABLE typed") == [(1, Decimal("9.5"), None), (2, 0, "free")]

        db.sql("""SET ROLE app; SELECT pulsar.publish('numbers', '{"n": 101}')""")
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            db.sql("SELECT pulsar.publish('jobs', 'forbidden')")
        db.sql("RESET ROLE")
        consumed = db.column("SELECT * FROM pulsar.consume(NULL::numbers, 1000) ORDER BY 1")
        assert consumed == [*range(11, 50), *range(61, 102)]

        db.sql("SELECT pulsar.replay_dead_letter(id) FROM pulsar.dead_letters")
        assert db.column("SELECT payload FROM pulsar.receive('jobs', 's', 9, '60 s')") == [b"hard"]

        db.sql("INSERT INTO events VALUES (1, 'a')")
        assert db.sql("SELECT key, value FROM pulsar.read('events')") == [("a", {"id": 1})]

        db.sql("INSERT INTO accounts VALUES (4)")
        assert db.column("TABLE handled") == [1]
        db.sql("SELECT pulsar.resume('accounts', s) FROM unnest('{NULL,a,b}'::text[]) s")
        poll(lambda: db.column("TABLE mirror ORDER BY 1") == [1, 2, 3, 4])
        poll(lambda: db.column("TABLE handled") == [1, 2, 3, 4])

        self.proxy.release()
        self.proxy.open()
        self._publish(db, 5)
        poll(lambda: not db.sql("TABLE pulsar.outbox"))
        assert [int(m.data()) for m in self.outside.read(self.topic)] == [1, 2, 3, 4, 5]
        assert db.column("SELECT * FROM pulsar.consume(NULL::far)") == [2, 3, 4, 5]


@pytest.fixture
def data(outside, proxy, topic):
    return Data(outside, proxy, topic)


def test_from_a_commit(request, work, bindir, cluster_of, data):
    commit = request.config.getoption("from")
    run("git", "-C", ROOT, "archive", "--prefix=old/", "-o", work / "old.tar", commit)
    run("tar", "-xf", work / "old.tar", "-C", work)
    cluster = cluster_of(stage_bare(work / "install"), **PRELOAD)
    run("make", "-sC", work / "old", f"-j{os.cpu_count()}", "install", f"DESTDIR={work}/install")
    cluster.start()
    db = Database.create(cluster)
    data.store(db)

    cluster.bindir = bindir
    cluster.restart()
    db.sql("ALTER EXTENSION pulsar UPDATE")

    assert db.sql(DEFINITIONS) == Database.create(cluster).sql(DEFINITIONS)
    data.check(db)


def test_from_postgresql_15_to_18(work, cluster_of, data):
    # pg_upgrade can fail if the old major was patched after the new one, as the system's may be.
    old, new = (cluster_of(stage(work / major, major), **PRELOAD) for major in ("conda-15", "18"))
    old.start()
    db = Database.create(old)
    data.store(db)
    old.stop()

    new.upgrade_from(old)
    new.start()

    assert [run("cat", each.directory / "PG_VERSION") for each in (old, new)] == ["15", "18"]
    data.check(Database(new, db.name))
