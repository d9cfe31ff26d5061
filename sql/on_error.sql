-- The table option on_error
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never
SET TimeZone = 'UTC';
SET DateStyle = ISO;

SELECT pulsar.create_topic('oe', 2), pulsar.create_subscription('oe', 's', 'shared');
SELECT count(pulsar.publish('oe', payload, key => key)) FROM (VALUES
  ('1 good', '{"n": 1, "t": "a"}'::bytea), ('2 fraction', '{"n": 1.5, "t": "b"}'), ('3 overflow', '{"t": "c", "n": 3000000000}'),
  ('4 cut', '{"n": 4, "t'), ('5 bytes', '{"n": 5, "t": "\377"}'), ('6 nul', '{"n": 6, "t": "\\u0000"}'),
  ('7 negative', '{"n": -7}'), ('8 absent', '{}'), ('9 empty', ''), ('a tombstone', NULL), ('b good', '{"n": 2}')) m (key, payload);

CREATE FOREIGN TABLE oe (n int, t text, _key text, _error text) SERVER pulsar OPTIONS (topic 'oe', on_error 'skip');
CREATE FOREIGN TABLE oe (n int, t text, _key text, _error text) SERVER pulsar OPTIONS (topic 'oe', on_error 'null');
SELECT _key, n, t, _error FROM oe ORDER BY _key;

-- Only a query that uses _error decodes every column.
SELECT sum(n) FROM oe;
SELECT sum(n), count(_error) FROM oe;
ANALYZE oe;

-- A domain's check fails a message too, whether it is of built-in functions or runs a query.
CREATE DOMAIN oe_positive AS int CHECK (VALUE > 0);
CREATE TABLE oe_seen (n int);
CREATE FUNCTION oe_check(n int) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO oe_seen VALUES (n);
    IF n < 0 THEN RAISE 'too low'; END IF;
    IF n = 2 AND current_setting('oe.broken', true) = 'on' THEN PERFORM FROM oe_missing; END IF;
    RETURN true;
END $$;
CREATE DOMAIN oe_checked AS int CHECK (oe_check(VALUE));
CREATE FOREIGN TABLE oe_plain (n oe_positive, _key text, _error text) SERVER pulsar OPTIONS (topic 'oe', on_error 'null');
CREATE FOREIGN TABLE oe_running (n oe_checked, _key text, _error text)
  SERVER pulsar OPTIONS (topic 'oe', subscription 's', on_error 'null');
SELECT * FROM oe_plain WHERE _key ~ '^[17]' ORDER BY _key;
SELECT * FROM oe_running WHERE _key ~ '^[17]' ORDER BY _key;

-- What the failed check did is undone, and a fault that is not the message's still stops the query.
SELECT count(*) FILTER (WHERE n = 1), count(*) FILTER (WHERE n < 0) FROM oe_seen;
SET oe.broken = on;
\set VERBOSITY sqlstate
SELECT count(n) FROM oe_running;
\set VERBOSITY default
RESET oe.broken;

-- A table that needs subtransactions is not scanned in parallel, and works beside one that is.
CREATE FOREIGN TABLE oe_other (t inet, _error text) SERVER pulsar OPTIONS (topic 'oe', on_error 'null');
SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0;
EXPLAIN (COSTS OFF) SELECT * FROM (SELECT json_array_length(json_agg(_key)) FROM oe) a, (SELECT count(_error) FROM oe_other) b;
SELECT * FROM (SELECT json_array_length(json_agg(_key)) FROM oe) a, (SELECT count(_error) FROM oe_other) b;
SELECT count(_error) FROM oe;
RESET parallel_setup_cost; RESET parallel_tuple_cost; RESET min_parallel_table_scan_size;

-- Bad messages can be deleted, or consumed.
WITH gone AS (DELETE FROM oe_running WHERE _error ~ 'JSON' RETURNING _key) SELECT _key FROM gone ORDER BY 1;
SELECT _key, n, _error IS NOT NULL FROM pulsar.consume(NULL::oe_running) ORDER BY 1;
SELECT count(*) FROM oe_running;
