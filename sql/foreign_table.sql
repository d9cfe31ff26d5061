-- Reading and writing topics through foreign tables
\pset format unaligned
\pset tuples_only on
\pset null <null>
\set SHOW_CONTEXT never
SET TimeZone = 'UTC';
SET DateStyle = ISO;

SELECT count(pulsar.create_subscription('ft_' || name, 'keep')) FROM unnest('{orders,meta,raw,bad}'::text[]) name;

-- Columns are the fields of a JSON object, and "key" names those of the key.
CREATE FOREIGN TABLE ft_orders (id int, gone int, total numeric DEFAULT 0, buyer text OPTIONS (field 'Buyer Name'))
  SERVER pulsar OPTIONS (topic 'ft_orders', key 'id');
ALTER FOREIGN TABLE ft_orders DROP gone;
CREATE FOREIGN TABLE ft_bodies (_key text, _payload text, _position numeric)
  SERVER pulsar OPTIONS (topic 'ft_orders');
SELECT count(*) FROM ft_orders;
INSERT INTO ft_orders VALUES (1, 9.50, 'ann'), (NULL, DEFAULT, NULL) RETURNING *;
COPY ft_orders (id, buyer) FROM stdin;
2	bob
3	\N
\.
ALTER FOREIGN TABLE ft_orders OPTIONS (SET key 'total, id', format 'JSON');
INSERT INTO ft_orders SELECT 4, 1, 'cy';
SELECT _key, _payload FROM ft_bodies ORDER BY _position;

-- A COPY that fails publishes nothing.
COPY ft_orders (id) FROM stdin;
5
five
\.

-- Reading changes nothing: not when cut short, nor when repeated for each outer row.
SELECT id FROM ft_orders LIMIT 1;
SELECT n, (SELECT count(*) FROM ft_orders WHERE id >= n) FROM generate_series(1, 3) n;
SELECT count(*) FROM ft_orders a JOIN ft_orders b USING (id);
SELECT o FROM ft_orders o ORDER BY id;

-- An INSERT does not read its own messages, and a read-only transaction can read.
INSERT INTO ft_orders SELECT id + 10 FROM ft_orders WHERE id < 3 OR id > 10;
BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
SELECT string_agg(id::text, ' ' ORDER BY id) FROM ft_orders;
COMMIT;

-- A foreign table can be a partition, whatever the order of its columns.
CREATE TABLE ft_all (buyer text, total numeric, id int) PARTITION BY RANGE (id);
CREATE TABLE ft_local PARTITION OF ft_all DEFAULT;
ALTER TABLE ft_all ATTACH PARTITION ft_orders FOR VALUES FROM (100) TO (200);
INSERT INTO ft_all VALUES ('local', 1, 99), ('routed', 2, 100);
SELECT tableoid::regclass, * FROM ft_all WHERE id > 50 ORDER BY id;
ALTER TABLE ft_all DETACH PARTITION ft_orders;

-- Metadata that can be written.  What is given outright wins over what columns would make.
CREATE FOREIGN TABLE ft_meta (
    id int, _key text, _key_bytes bytea, _ordering_key bytea, _properties jsonb, _event_time timestamptz,
    _deliver_at timestamptz, _payload text)
  SERVER pulsar OPTIONS (topic 'ft_meta', key 'id');
INSERT INTO ft_meta VALUES
  (1, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
  (2, 'given', NULL, '\xff', '{"op": "u", "n": 1}', '2026-01-02 03:04:05.678Z', NULL, NULL),
  (3, NULL, '\x00ff', NULL, NULL, NULL, '2001-01-01Z', '{"id": 30, "_own": "field"}');
SELECT * FROM ft_meta ORDER BY id;
INSERT INTO ft_meta (_key, _key_bytes) VALUES ('one', 'two'); \echo :SQLSTATE
INSERT INTO ft_meta (_properties) VALUES ('[]'); \echo :SQLSTATE
INSERT INTO ft_meta (_event_time) VALUES ('infinity'); \echo :SQLSTATE

-- Metadata that can only be read, some under other names
CREATE FOREIGN TABLE ft_facts (
    id int, _own text OPTIONS (field '_own'), op text OPTIONS (metadata 'op'),
    source text OPTIONS (metadata '_topic'), _value jsonb, _partition int, _redelivery_count int,
    _replicated_from text, _schema_version bigint, _encryption jsonb, _error text, _message_id text,
    _position numeric, _publish_time timestamptz, _producer_name text, _sequence_id bigint)
  SERVER pulsar OPTIONS (topic 'ft_meta');
SELECT id, _own, op, source, _value, _partition, _redelivery_count, _replicated_from, _schema_version,
       _encryption, _error
  FROM ft_facts ORDER BY _position;
SELECT count(DISTINCT _message_id), bool_and(_message_id ~ '^\d+:\d+:-1:-?\d+$'),
       bool_and(_publish_time BETWEEN now() - interval '1 hour' AND clock_timestamp()),
       bool_and(_producer_name <> ''), max(_sequence_id) - min(_sequence_id)
  FROM ft_facts;
INSERT INTO ft_facts (id, _partition) VALUES (4, 0); \echo :SQLSTATE

-- In formats text and bytes, one column is the whole body.
CREATE FOREIGN TABLE ft_text (line text, _key text) SERVER pulsar OPTIONS (topic 'ft_raw', format 'text');
CREATE FOREIGN TABLE ft_bytes (body bytea, _key text, _value jsonb)
  SERVER pulsar OPTIONS (topic 'ft_raw', format 'bytes');
INSERT INTO ft_text VALUES ('not "JSON"', 'a'), ('', 'b'), (NULL, 'c');
INSERT INTO ft_bytes VALUES ('[1]', 'd');
SELECT * FROM ft_text ORDER BY _key;
INSERT INTO ft_bytes VALUES ('\xff00', 'e');
SELECT * FROM ft_bytes ORDER BY _key;

-- A message that cannot be decoded fails the query, and the error says where it is.
CREATE FUNCTION pg_temp.failure(query text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE query;
  RETURN 'none';
EXCEPTION WHEN data_exception THEN
  RETURN SQLSTATE || ' ' || SQLERRM;
END
$$;
SELECT regexp_replace(pg_temp.failure('TABLE ft_text'), '\d+:\d+:\S+', 'ID');
CREATE FOREIGN TABLE ft_bad (id int, total numeric, _key text, _message_id text)
  SERVER pulsar OPTIONS (topic 'ft_bad');
SELECT pulsar.publish('ft_bad', '{"id": 1, "total": 1}'), pulsar.publish('ft_bad', '{"id": 2, "total": "free"}', 'bad') \gset
SELECT replace(pg_temp.failure('TABLE ft_bad'), _message_id, 'ID') FROM ft_bad WHERE _key = 'bad';

-- Only the columns that a query uses are decoded.
SELECT id FROM ft_bad ORDER BY id;
SELECT pulsar.publish('ft_bad', 'not JSON', 'worse') \gset
SELECT replace(pg_temp.failure('SELECT id FROM ft_bad'), _message_id, 'ID') FROM ft_bad WHERE _key = 'worse';
SELECT count(*), count(_key) FROM ft_bad;

-- A missing topic or subscription is an error, not an empty table, and reading does not create it.
CREATE FOREIGN TABLE ft_missing (id int) SERVER pulsar OPTIONS (topic 'ft_missing');
SELECT 'planned' FROM pg_temp.failure('EXPLAIN TABLE ft_missing');
\set VERBOSITY sqlstate
TABLE ft_missing;
SELECT pulsar.create_topic('ft_missing');
ALTER FOREIGN TABLE ft_missing OPTIONS (subscription 'missing');
TABLE ft_missing;
SELECT pulsar.create_subscription('ft_missing', 'missing');
\set VERBOSITY default

-- Changes that a table does not allow
INSERT INTO ft_missing VALUES (1); \echo :SQLSTATE
DELETE FROM ft_orders; \echo :SQLSTATE
UPDATE ft_orders SET id = 1; \echo :SQLSTATE
TRUNCATE ft_orders; \echo :SQLSTATE

-- A bad definition is refused at once.
\set table 'CREATE FOREIGN TABLE ft_refused'
:table (id int) SERVER pulsar; \echo :SQLSTATE
:table (id int) SERVER pulsar OPTIONS (topic 'a/b'); \echo :SQLSTATE
:table (id int) SERVER pulsar OPTIONS (topic 't', subscripton 's'); \echo :SQLSTATE
:table (id int) SERVER pulsar OPTIONS (topic 't', subscription ''); \echo :SQLSTATE
:table (id int) SERVER pulsar OPTIONS (topic 't', format 'jsno'); \echo :SQLSTATE
:table (id int) SERVER pulsar OPTIONS (topic 't', key 'di'); \echo :SQLSTATE
:table (id int OPTIONS (feild 'a')) SERVER pulsar OPTIONS (topic 't'); \echo :SQLSTATE
:table (id text OPTIONS (field 'a', metadata 'key')) SERVER pulsar OPTIONS (topic 't'); \echo :SQLSTATE
:table (id text OPTIONS (metadata 'mesage_id')) SERVER pulsar OPTIONS (topic 't'); \echo :SQLSTATE
:table (_propertys jsonb) SERVER pulsar OPTIONS (topic 't'); \echo :SQLSTATE
:table (_partition text) SERVER pulsar OPTIONS (topic 't'); \echo :SQLSTATE
:table (_payload varchar(10)) SERVER pulsar OPTIONS (topic 't'); \echo :SQLSTATE
:table (line int) SERVER pulsar OPTIONS (topic 't', format 'text'); \echo :SQLSTATE
ALTER FOREIGN TABLE ft_bytes ADD second bytea; \echo :SQLSTATE
ALTER FOREIGN TABLE ft_orders DROP id; \echo :SQLSTATE
ALTER FOREIGN TABLE ft_orders OPTIONS (DROP topic); \echo :SQLSTATE

DROP FOREIGN TABLE ft_orders, ft_bodies, ft_meta, ft_facts, ft_text, ft_bytes, ft_bad, ft_missing;
DROP TABLE ft_all;
