-- What a mirror does with the rows of its stream
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never
SET client_min_messages = error;

CREATE SCHEMA origin;
CREATE SCHEMA replica;
CREATE SCHEMA mirror;
SET search_path = mirror;

-- Waits until the mirror has applied all there is, or shows an error that is like "stall".
CREATE PROCEDURE settle(stall text = NULL) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pulsar.flush();
    FOR attempt IN 1..3000 LOOP
        IF stall IS NULL AND NOT EXISTS (SELECT FROM pulsar.read('mirrored', 'm', max_messages => 1))
           OR stall IS NOT NULL AND (SELECT state <> 'ok' AND last_error LIKE stall FROM pulsar.mirrors WHERE name = 'm') THEN
            RETURN;
        END IF;
        PERFORM pg_sleep(0.02);
    END LOOP;
    RAISE 'the mirror did not settle: %', (SELECT m FROM pulsar.mirrors m WHERE name = 'm');
END $$;

-- The tables whose copies differ in the source's columns.
CREATE FUNCTION differing() RETURNS SETOF name LANGUAGE plpgsql AS $$
DECLARE
    t record;
    same boolean;
BEGIN
    FOR t IN SELECT table_name AS name, string_agg(quote_ident(column_name), ',') AS columns
             FROM information_schema.columns WHERE table_schema = 'origin' GROUP BY 1 ORDER BY 1
    LOOP
        EXECUTE format('SELECT ARRAY(SELECT ROW(%1$s)::text FROM origin.%2$I ORDER BY 1)
                             = ARRAY(SELECT ROW(%1$s)::text FROM replica.%2$I ORDER BY 1)', t.columns, t.name) INTO same;
        IF NOT same THEN
            RETURN NEXT t.name;
        END IF;
    END LOOP;
END $$;
CREATE VIEW summary AS
SELECT state, copy, needs_backfill, ARRAY(SELECT differing()) AS differing FROM pulsar.mirrors WHERE name = 'm';

-- The copy has these already, with their constraints.  Children are backfilled before their parents.
DO $$
BEGIN
    EXECUTE string_agg(format($ddl$
        CREATE TABLE %1$I.a_child (id int PRIMARY KEY, parent int NOT NULL);
        CREATE TABLE %1$I.parent (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, code int UNIQUE DEFERRABLE,
                                  twice int GENERATED ALWAYS AS (code * 2) STORED);
        ALTER TABLE %1$I.a_child ADD FOREIGN KEY (parent) REFERENCES %1$I.parent ON DELETE CASCADE ON UPDATE CASCADE;
        CREATE TABLE %1$I.booking (id int PRIMARY KEY, during int4range, EXCLUDE USING gist (during WITH &&) DEFERRABLE)
        $ddl$, s), ';') FROM unnest('{origin,replica}'::text[]) s;
END $$;
CREATE TABLE origin.seat (n int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, guest text);
ALTER TABLE origin.seat REPLICA IDENTITY FULL;
CREATE TABLE replica.seat (guest text UNIQUE, n int PRIMARY KEY, extra serial, note text);
CREATE TABLE origin.bag (j json, p point, n numeric, a int[]);
ALTER TABLE origin.bag REPLICA IDENTITY FULL;
CREATE TABLE origin.event (id int PRIMARY KEY, day int NOT NULL, what text);
CREATE TABLE replica.event (id int, day int, what text, kept serial, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
CREATE TABLE replica.event_early PARTITION OF replica.event FOR VALUES FROM (0) TO (10);
CREATE TABLE replica.event_late (gone int, kept int NOT NULL, what text, day int NOT NULL, id int NOT NULL);
ALTER TABLE replica.event_late DROP gone;
ALTER TABLE replica.event ATTACH PARTITION replica.event_late FOR VALUES FROM (10) TO (20);

INSERT INTO origin.parent (code) VALUES (1), (2), (3);
INSERT INTO origin.a_child VALUES (1, 1), (2, 1), (3, 2);
INSERT INTO origin.booking VALUES (1, '[1,2)'), (2, '[2,3)');
INSERT INTO origin.seat VALUES (1, 'ann'), (2, 'bob');
INSERT INTO origin.bag VALUES ('{"a": 1}', '(1,2)', 1.0, '{1}'), ('{"a": 1}', '(1,2)', 1.0, '{1}'),
                              ('{"a": 1}', '(1,2)', 1.00, '{1}'), (NULL, NULL, NULL, NULL);
INSERT INTO origin.event VALUES (1, 1, 'a'), (2, 11, 'b');

-- A row that the source lacks goes, even from the way of one that it has.
INSERT INTO replica.parent OVERRIDING SYSTEM VALUE VALUES (9, 2);

SELECT pulsar.create_mirror('m', 'mirrored', '{"schema": "replica"}');
SELECT name, subscription, schema, state, copy, tables, last_transaction, warning FROM pulsar.mirrors;
CREATE PUBLICATION mirrored FOR TABLES IN SCHEMA origin;
SELECT pulsar.create_stream('mirrored', 'mirrored');
CALL settle();
TABLE summary;
SELECT tables, last_transaction > 0, last_applied_at <= now(), warning FROM pulsar.mirrors;
SELECT count(*) FROM pulsar.pipes WHERE name = 'm';

-- Cascades, swapped values, and a key that two rows have for a while.
UPDATE replica.seat SET note = 'for ' || guest;
UPDATE origin.parent SET id = DEFAULT WHERE id = 1;
DELETE FROM origin.parent WHERE id = 2;
UPDATE origin.parent SET code = 4 - code;
UPDATE origin.booking SET during = int4range(3 - id, 4 - id);
UPDATE origin.seat SET n = 3 - n;
BEGIN;
INSERT INTO origin.seat VALUES (1, 'cy'), (1, 'gone');
DELETE FROM origin.seat WHERE guest = 'gone';
UPDATE origin.seat SET n = 3 WHERE guest = 'cy';
COMMIT;
CALL settle();
TABLE summary;
SELECT n, guest, note FROM replica.seat ORDER BY n;

-- With no key, one of two equal rows changes.  A partitioned copy moves a row, with its own columns.
UPDATE origin.bag SET a = '{2}' WHERE ctid = (SELECT min(ctid) FROM origin.bag);
DELETE FROM origin.bag WHERE n::text = '1.00';
UPDATE origin.bag SET n = 0 WHERE n IS NULL;
UPDATE origin.event SET day = 12 WHERE id = 1;
UPDATE origin.event SET what = 'c', id = 3 WHERE id = 2;
INSERT INTO origin.event VALUES (4, 4, 'd'), (5, 5, 'e');
DELETE FROM origin.event WHERE id = 4;
CALL settle();
TABLE summary;
SELECT tableoid::regclass, * FROM replica.event ORDER BY id;

-- Only the triggers that are enabled for replicas fire, and what they write is an ordinary write.
CREATE TABLE fired (n serial, what text);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO mirror.fired (what) VALUES (concat_ws(' ', tg_name, tg_op, old, new));
    RETURN CASE tg_op WHEN 'DELETE' THEN old ELSE new END;
END $$;
CREATE FUNCTION shout() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN new.what := upper(new.what); RETURN new; END $$;
CREATE TRIGGER shout BEFORE INSERT ON fired FOR EACH ROW EXECUTE FUNCTION shout();
CREATE TRIGGER plain AFTER INSERT OR UPDATE OR DELETE ON replica.a_child FOR EACH ROW EXECUTE FUNCTION note();
CREATE TRIGGER early BEFORE INSERT OR UPDATE OR DELETE ON replica.a_child FOR EACH ROW EXECUTE FUNCTION note();
CREATE CONSTRAINT TRIGGER late AFTER UPDATE OF parent ON replica.a_child INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();
CREATE TRIGGER whole AFTER INSERT OR TRUNCATE ON replica.a_child EXECUTE FUNCTION note();
ALTER TABLE replica.a_child ENABLE REPLICA TRIGGER early, ENABLE ALWAYS TRIGGER late, ENABLE ALWAYS TRIGGER whole;
BEGIN;
INSERT INTO origin.a_child VALUES (7, 3);
UPDATE origin.a_child SET parent = 4 WHERE id = 7;
DELETE FROM origin.a_child WHERE id = 7;
COMMIT;
CALL settle();
TRUNCATE origin.parent, origin.event CASCADE;
CALL settle();
TABLE summary;
SELECT what FROM fired ORDER BY n;

-- A failure stalls it at that transaction, with no dead letter, until the cause is gone.
SELECT pulsar.set_policies('mirrored', '{"max_redeliveries": 0}', 'm'), pulsar.pause('mirrored', 'm');
CREATE UNIQUE INDEX stricter ON replica.event_early (what);
INSERT INTO origin.event VALUES (1, 1, 'first');
INSERT INTO origin.event VALUES (2, 1, 'second'), (3, 1, 'first');
INSERT INTO origin.event VALUES (4, 1, 'fourth');
SELECT state FROM pulsar.mirrors;
SELECT pulsar.resume('mirrored', 'm');
CALL settle('%violates unique constraint "stricter"');
SELECT what FROM replica.event;
SELECT state, dead_letters, oldest_age > '0' FROM pulsar.status WHERE pipe = 'm';
ALTER TABLE replica.event RENAME what TO which;
DROP INDEX replica.stricter;
SELECT pulsar.resume('mirrored', 'm');
CALL settle('% to table origin.event: column "what" of relation "event" does not exist');
ALTER TABLE replica.event RENAME which TO what;
SELECT pulsar.resume('mirrored', 'm');
CALL settle();
TABLE summary;

-- So does a message that is no stream's.  Removing it leaves the copy whole.
CREATE FOREIGN TABLE backlog (_key text, _message_id text) SERVER pulsar OPTIONS (topic 'mirrored', subscription 'm');
SELECT pulsar.publish('mirrored', '\x00'::bytea, 'stray');
INSERT INTO origin.event VALUES (5, 1, 'fifth');
CALL settle('message % is not a stream''s%');
DELETE FROM backlog WHERE _key = 'stray';
SELECT pulsar.resume('mirrored', 'm');
CALL settle();
TABLE summary;

-- A seek backward changes nothing.
SELECT pulsar.seek('mirrored', 'm', '-infinity');
CALL settle('message % is not a stream''s%');
DELETE FROM backlog WHERE _key = 'stray';
INSERT INTO origin.event VALUES (6, 1, 'sixth');
SELECT pulsar.resume('mirrored', 'm');
CALL settle();
TABLE summary;

-- A seek forward shows at once.  The copy then stays as it was, until a backfill.
SELECT pulsar.pause('mirrored', 'm');
DELETE FROM origin.event WHERE id < 3;
DELETE FROM origin.bag WHERE n = 0;
UPDATE origin.seat SET guest = CASE guest WHEN 'ann' THEN 'bob' ELSE 'dee' END WHERE guest <> 'cy';
ALTER TABLE origin.booking ADD who text NOT NULL DEFAULT 'me';
SELECT pulsar.seek('mirrored', 'm', 'infinity'), pulsar.resume('mirrored', 'm');
SELECT state, copy, cardinality(needs_backfill), last_error FROM pulsar.mirrors;
INSERT INTO origin.booking VALUES (3, '[5,6)', 'you');
INSERT INTO origin.event VALUES (7, 1, 'seventh');
CALL settle();
SELECT state, warning, (SELECT array_agg(id ORDER BY id) FROM replica.event) FROM pulsar.status WHERE pipe = 'm';
SELECT pulsar.backfill('origin.booking', 'mirrored');
CALL settle();
TABLE summary;
SELECT last_error FROM pulsar.mirrors;
SELECT pulsar.backfill(NULL, 'mirrored');
CALL settle();
TABLE summary;
SELECT n, guest, note FROM replica.seat ORDER BY n;

-- Half of a transaction is never applied.
SELECT pulsar.pause('mirrored', 'm');
INSERT INTO origin.event VALUES (8, 1, 'whole');
INSERT INTO origin.event VALUES (9, 1, 'half'), (10, 1, 'lost'), (11, 1, 'half');
SELECT pulsar.flush();
SELECT message_id AS lost FROM pulsar.read('mirrored', 'm') WHERE value #>> '{new,what}' = 'lost' \gset
BEGIN;
SELECT pulsar.resume('mirrored', 'm');
DELETE FROM backlog WHERE _message_id = :'lost';
COMMIT;
CALL settle();
SELECT state, copy, (SELECT array_agg(what) FROM replica.event WHERE id > 7) FROM pulsar.mirrors;
SELECT pulsar.backfill(NULL, 'mirrored');
CALL settle();
TABLE summary;

-- A stream that is dropped can be followed by another.
SELECT pulsar.drop_stream('mirrored', 'mirrored');
DELETE FROM origin.event WHERE id > 7;
CALL settle();
TABLE summary;
SELECT pulsar.create_stream('mirrored', 'mirrored');
CALL settle();
TABLE summary;

-- But not be joined by one.
SELECT count(pulsar.publish('mirrored', convert_to(body::text, 'UTF8'), 'stream'))
FROM (VALUES (json_build_object('op', 'start', 'transaction', 1, 'detail', '{"stream": "other", "tables": []}')),
             (json_build_object('op', 'commit', 'transaction', 1, 'detail', '{"messages": 1}'))) v (body);
CALL settle('%is of a second stream%');

SELECT pulsar.drop_mirror('m'), pulsar.drop_stream('mirrored', 'mirrored');
SELECT count(*) FROM pulsar.subscriptions('mirrored');
SELECT count(*) > 0 FROM replica.event;
DROP PUBLICATION mirrored;
DROP SCHEMA origin, replica, mirror CASCADE;
