-- DELETE from a subscription acknowledges exactly the rows that it reports
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never

SELECT pulsar.create_topic('delete', 3), pulsar.create_subscription('delete', 'main'),
       pulsar.create_subscription('delete', 'other');
CREATE FOREIGN TABLE delete_topic (n int) SERVER pulsar OPTIONS (topic 'delete', key 'n');
CREATE FOREIGN TABLE delete_main (n int, _key text, _message_id text, _error text)
  SERVER pulsar OPTIONS (topic 'delete', subscription 'main');
CREATE FOREIGN TABLE delete_other (n int) SERVER pulsar OPTIONS (topic 'delete', subscription 'other');
CREATE TEMP VIEW backlog AS SELECT array_agg(n ORDER BY n) FROM delete_main;
INSERT INTO delete_topic SELECT generate_series(1, 20);

-- Out of the middle of batches, and only once
WITH gone AS (DELETE FROM delete_main WHERE n % 4 = 0 RETURNING n, _key, _error) SELECT * FROM gone ORDER BY n;
DELETE FROM delete_main WHERE n % 4 = 0; \echo :ROW_COUNT
TABLE backlog;

-- Rollbacks and savepoints
BEGIN;
DELETE FROM delete_main; \echo :ROW_COUNT
TABLE backlog;
ROLLBACK;
BEGIN;
DELETE FROM delete_main WHERE n = 1;
SAVEPOINT s;
DELETE FROM delete_main WHERE n <= 3; \echo :ROW_COUNT
ROLLBACK TO s;
DELETE FROM delete_main WHERE n = 3; \echo :ROW_COUNT
COMMIT;
TABLE backlog;

-- A statement that fails on its way acknowledges nothing, and neither does EXPLAIN.
DELETE FROM delete_main RETURNING 1 / (n - 19);
DO $$ BEGIN EXECUTE 'EXPLAIN DELETE FROM delete_main'; END $$;
TABLE backlog;

-- Each kind of join.  A message that matches twice is deleted once.
CREATE TEMP TABLE unwanted AS SELECT unnest('{5,5,6,7,7,9}'::int[]) AS n;
BEGIN;
SET LOCAL enable_mergejoin = off;
SET LOCAL enable_hashjoin = off;
SET LOCAL enable_material = off;
DELETE FROM delete_main m USING unwanted u WHERE m.n = u.n AND u.n = 5 RETURNING m.n;
SET LOCAL enable_nestloop = off;
SET LOCAL enable_hashjoin = on;
DELETE FROM delete_main m USING unwanted u WHERE m.n = u.n AND u.n < 7 RETURNING m.n;
SET LOCAL enable_hashjoin = off;
SET LOCAL enable_mergejoin = on;
DELETE FROM delete_main m USING unwanted u WHERE m.n = u.n RETURNING m.n;
COMMIT;
DELETE FROM delete_main WHERE _message_id = (SELECT _message_id FROM delete_main ORDER BY n DESC LIMIT 1) RETURNING n;
TABLE backlog;

-- Two scans, or two deletions, of one table in one statement
BEGIN;
DELETE FROM delete_main a USING delete_main b WHERE a.n = b.n + 8 AND b.n = 2 RETURNING a.n, b.n;
WITH one AS (DELETE FROM delete_main WHERE n IN (13, 14) RETURNING n),
     two AS (DELETE FROM delete_main WHERE n IN (14, 15) RETURNING n)
  TABLE one UNION ALL TABLE two ORDER BY n;
TABLE backlog;
ROLLBACK;

-- Triggers see the row, and one can spare it.
CREATE FUNCTION pg_temp.spare_ten() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF TG_WHEN = 'AFTER' THEN
    RAISE NOTICE 'deleted %', OLD.n;
  END IF;
  RETURN CASE WHEN OLD.n <> 10 THEN OLD END;
END
$$;
CREATE TRIGGER before BEFORE DELETE ON delete_main FOR EACH ROW EXECUTE FUNCTION pg_temp.spare_ten();
CREATE TRIGGER after AFTER DELETE ON delete_main FOR EACH ROW EXECUTE FUNCTION pg_temp.spare_ten();
DELETE FROM delete_main WHERE n IN (10, 11); \echo :ROW_COUNT
DROP TRIGGER before ON delete_main;
DROP TRIGGER after ON delete_main;

-- consume passes over what is deleted, and DELETE over what is consumed.
BEGIN;
DELETE FROM delete_main WHERE n = 13;
SELECT array_agg(n ORDER BY n) FROM pulsar.consume(NULL::delete_main);
DELETE FROM delete_main; \echo :ROW_COUNT
COMMIT;
TABLE backlog;
SELECT count(*) FROM delete_other;

-- A message that cannot be decoded can be deleted by its id, which unblocks the rest.
SELECT pulsar.publish('delete', '{"n": 21}', 'k'), pulsar.publish('delete', 'not JSON', 'bad'),
       pulsar.publish('delete', '{"n": 22}', 'k') \gset
SELECT _message_id AS bad FROM delete_main WHERE _key = 'bad' \gset
\set VERBOSITY sqlstate
SELECT n FROM pulsar.consume(NULL::delete_main);
DELETE FROM delete_main WHERE _message_id = :'bad' RETURNING n;
\set VERBOSITY default
DELETE FROM delete_main WHERE _message_id = :'bad' RETURNING _key;
SELECT n FROM pulsar.consume(NULL::delete_main);

-- Thousands of gaps, which then close
INSERT INTO delete_topic SELECT generate_series(1, 9000);
DELETE FROM delete_main WHERE n % 2 = 0; \echo :ROW_COUNT
DELETE FROM delete_main WHERE n % 3 = 0; \echo :ROW_COUNT
SELECT count(DISTINCT n), bool_and(n % 6 IN (1, 5)) FROM pulsar.consume(NULL::delete_main, 10000);
TABLE backlog;

-- DELETE is bound as consume is.
INSERT INTO delete_topic VALUES (1);
BEGIN;
DELETE FROM delete_main;
PREPARE TRANSACTION 'pulsar_delete'; \echo :SQLSTATE
BEGIN READ ONLY;
DELETE FROM delete_main; \echo :SQLSTATE
ROLLBACK;
TABLE backlog;

DROP VIEW backlog;
DROP FOREIGN TABLE delete_topic, delete_main, delete_other;
