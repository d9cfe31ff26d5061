"""Something in each stored format, and the check that it has survived an upgrade."""

from decimal import Decimal

import psycopg
import pytest

from kit.polling import poll

HISTORY = 25_000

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
    # The administrator's own views and privileges.
    """CREATE VIEW trouble AS SELECT topic, state FROM pulsar.status WHERE state <> 'ok';
       CREATE VIEW unsent AS SELECT topic FROM pulsar.outbox;
       CREATE VIEW listed AS SELECT * FROM pulsar.topics(), pulsar.published_tables() p (t, s, u);
       REVOKE EXECUTE ON FUNCTION pulsar.drop_topic, pulsar.tenants FROM PUBLIC;
       GRANT EXECUTE ON FUNCTION pulsar.tenants TO app;
       REVOKE SELECT ON pulsar.leases FROM PUBLIC; GRANT SELECT ON pulsar._outbox TO app;
       REVOKE USAGE ON FOREIGN SERVER pulsar FROM PUBLIC""",
    # A backfill that cannot finish, since it keeps only a little ahead of shipping.
    f"""CREATE TABLE history AS SELECT id, (SELECT string_agg(md5(id || '.' || n), '')
                                           FROM generate_series(1, 30) n) AS noise
        FROM generate_series(1, {HISTORY}) id;
        ALTER TABLE history ADD PRIMARY KEY (id);
        SELECT pulsar.create_subscription('history', 's'), pulsar.pause('history');
        SELECT pulsar.publish_table('history', 'history', backfill => true)""",
]

# What must read the same afterwards.
VIEWS = [
    "SELECT m::text FROM pulsar.read('numbers', max_messages => 1000) m ORDER BY 1",
    "SELECT * FROM pulsar.schemas('typed')",
    "SELECT * FROM pulsar.policies('numbers') WHERE NOT inherited ORDER BY 1",
    "SELECT * FROM pulsar.topics() ORDER BY 1",
    *(
        f"SELECT v::text FROM pulsar.{view} v ORDER BY 1"
        for view in ("dead_letters", "pipes", "published_tables", "grants", "servers")
    ),
    "SELECT o::text FROM pulsar.outbox o WHERE topic NOT LIKE '%/history' ORDER BY 1",
    "SELECT topic FROM trouble WHERE state = 'paused' ORDER BY 1",
    "SELECT DISTINCT topic FROM unsent ORDER BY 1",
    "SELECT l::text FROM listed l ORDER BY 1",
    """SELECT has_function_privilege('app', f::regproc, 'EXECUTE'),
              has_table_privilege('app', t, 'SELECT')
       FROM (VALUES ('pulsar.drop_topic', 'pulsar.leases'),
                    ('pulsar.tenants', 'pulsar._outbox')) _ (f, t)""",
    "SELECT has_server_privilege('app', 'pulsar', 'USAGE')",
]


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
        db.sql("SELECT pulsar.flush(topic => 'accounts')")
        db.sql("SELECT pulsar.pause('accounts')")
        db.sql("INSERT INTO accounts VALUES (3)")
        poll(lambda: db.value("SELECT sent FROM pulsar._backfills"))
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
        poll(lambda: not db.sql("SELECT 1 FROM pulsar.outbox WHERE server = 'cluster'"))
        self.proxy.hold_receipts()
        self._publish(db, 3)
        poll(lambda: broker.received(self.topic) == 3)
        self.proxy.close()
        self._publish(db, 4)

    def _publish(self, db, *numbers):
        for n in numbers:
            db.sql("SELECT pulsar.publish(%s, %s, server => 'cluster')", self.topic, n)

    def check(self, db):
        for view, before in zip(VIEWS, self.views, strict=True):
            assert db.sql(view) == before, view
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

        assert db.sql("SELECT 1 FROM pulsar.published_tables WHERE backfilling")
        db.sql("SELECT pulsar.resume('history')")
        poll(lambda: not db.sql("SELECT 1 FROM pulsar.published_tables WHERE backfilling"))
        backfilled = "SELECT count(DISTINCT key) FROM pulsar.read('history', max_messages => 99999)"
        assert db.value(backfilled) == HISTORY

        self.proxy.release()
        self.proxy.open()
        self._publish(db, 5)
        poll(lambda: not db.sql("TABLE pulsar.outbox"))
        assert [int(m.data()) for m in self.outside.read(self.topic)] == [1, 2, 3, 4, 5]
        assert db.column("SELECT * FROM pulsar.consume(NULL::far)") == [2, 3, 4, 5]
